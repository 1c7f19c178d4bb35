// The NSURLProtocol under sessions: their delegates, their settings and the network they are on.

#import "FulmarEngine.h"
#import "fixture.h"

#import <arpa/inet.h>

// One task, as its delegate sees it.
@interface Fetch : NSObject <NSURLSessionDataDelegate> {
@public
    NSURLSessionDataTask *task;
    NSMutableData *body;
    NSError *error;
    BOOL ended;
}
@end

@implementation Fetch
- (void)URLSession:(id)session dataTask:(id)sender didReceiveData:(NSData *)data {
    [body appendData:data];
}
- (void)URLSession:(id)session task:(id)sender didCompleteWithError:(NSError *)failure {
    error = [failure retain];
    ended = YES;
}
- (Fetch *)expect:(NSInteger)code {
    while (!ended) spin(0.005);
    CHECK_THAT(error.code == code, error.description.UTF8String ?: "no error");
    return self;
}
- (NSString *)text {
    return [[[NSString alloc] initWithData:body encoding:NSUTF8StringEncoding] autorelease];
}
- (NSString *)header:(NSString *)name {
    return FulmarHeader(((NSHTTPURLResponse *)task.response).allHeaderFields, name);
}
@end

@interface Pinner : NSObject {
@public
    NSURLSessionAuthChallengeDisposition answer;
    _Atomic int asked, askedForCertificate;
    _Atomic BOOL dawdles;
}
@end

@implementation Pinner
- (void)answer:(NSURLAuthenticationChallenge *)challenge
       session:(NSURLSession *)session
       handler:(ChallengeHandler)handler {
    NSURLProtectionSpace *space = challenge.protectionSpace;
    if ([space.authenticationMethod isEqual:NSURLAuthenticationMethodClientCertificate]) {
        askedForCertificate++;
        return handler(NSURLSessionAuthChallengeUseCredential,
                       [NSURLCredential credentialForTrust:NULL]);
    }
    SAME(space.authenticationMethod, NSURLAuthenticationMethodServerTrust);
    SAME(space.host, @"127.0.0.1");
    CHECK(space.serverTrust && session.delegate == self);
    // The stand-in's own questions come on the main thread.
    CHECK(NSThread.isMainThread || NSOperationQueue.currentQueue == session.delegateQueue);
    asked++;
    while (dawdles) usleep(1000);
    handler(answer, [NSURLCredential credentialForTrust:space.serverTrust]);
}
@end

// As an app has it with TrustKit.
@interface SessionPinner : Pinner
@end

@implementation SessionPinner
- (void)URLSession:(id)session didReceiveChallenge:(id)it completionHandler:(ChallengeHandler)done {
    [self answer:it session:session handler:done];
}
@end

// As Alamofire has it.
@interface TaskPinner : Pinner
@end

@implementation TaskPinner
- (void)URLSession:(id)session
                   task:(NSURLSessionTask *)task
    didReceiveChallenge:(id)challenge
      completionHandler:(ChallengeHandler)handler {
    CHECK(task.currentRequest);
    [self answer:challenge session:session handler:handler];
}
@end

// It sets its own roots, which are none here, and leaves the evaluation to the system.
@interface AnchorPinner : SessionPinner
@end

@implementation AnchorPinner
- (void)URLSession:(id)session didReceiveChallenge:(id)it completionHandler:(ChallengeHandler)done {
    StandInSetAnchors([it protectionSpace].serverTrust, @[]);
    [self answer:it session:session handler:done];
}
@end

// As an image loader has it: pins go with each task, and are forgotten at its end.
@interface ForgetfulPinner : TaskPinner
@end

@implementation ForgetfulPinner
- (void)URLSession:(id)session
                   task:(NSURLSessionTask *)task
    didReceiveChallenge:(id)challenge
      completionHandler:(ChallengeHandler)handler {
    if (task->_ended) handler(NSURLSessionAuthChallengePerformDefaultHandling, nil);
    else [self answer:challenge session:session handler:handler];
}
@end

@interface Redirector : NSObject {
@public
    BOOL declines;
}
@end

@implementation Redirector
- (void)URLSession:(id)session
                          task:(id)task
    willPerformHTTPRedirection:(id)response
                    newRequest:(NSURLRequest *)request
             completionHandler:(void (^)(NSURLRequest *))handler {
    // Long enough for the redirect's body to come first.
    usleep(50 * 1000);
    NSMutableURLRequest *changed = [[request mutableCopy] autorelease];
    [changed addValue:@"changed" forHTTPHeaderField:@"X-Test"];
    handler(declines ? nil : changed);
}
@end

static const NSURLSessionAuthChallengeDisposition
    accepts = NSURLSessionAuthChallengeUseCredential,
    defers = NSURLSessionAuthChallengePerformDefaultHandling,
    refuses = NSURLSessionAuthChallengeCancelAuthenticationChallenge;

static NSURLSession *sessionOf(NSURLSessionConfiguration *settings, id delegate) {
    settings = settings ?: NSURLSessionConfiguration.defaultSessionConfiguration;
    [FulmarURLProtocol installInSessionConfiguration:settings];
    return [NSURLSession sessionWithConfiguration:settings delegate:delegate delegateQueue:nil];
}

static NSURLSession *pinning(Class kind, NSURLSessionAuthChallengeDisposition answer) {
    Pinner *pinner = [kind new];
    pinner->answer = answer;
    return sessionOf(nil, pinner);
}

static Pinner *pinnerOf(NSURLSession *session) { return session.delegate; }

static Fetch *begin(NSURLSession *session, NSURLRequest *request) {
    Fetch *fetch = [Fetch new];
    fetch->body = [NSMutableData new];
    fetch->task = [[session dataTaskWithRequest:request] retain];
    fetch->task.delegate = fetch;
    [fetch->task resume];
    return fetch;
}

static Fetch *get(NSURLSession *session, const char *server, NSString *path, NSInteger code) {
    return [begin(session, requestTo(server, path)) expect:code];
}

static id recorded(NSString *field) { return [lastRecord() objectForKey:field]; }

// A path whose body is the number of requests that have reached it.
static NSString *counter(void) {
    static int counters;
    return [NSString stringWithFormat:@"/cached/session-%d?control=no-store", ++counters];
}

static void the_first_request_waits_for_the_path_monitor(void) {
    start(watched(FulmarModeHTTP3Only));
    get(sessionOf(nil, nil), "TEST_EDGE", @"/bytes/1", 0);
    SAME(recorded(@"network"), @"wifi");
    SAME(recorded(@"protocol"), @"h3");
}

static void a_session_like_alamofires_gets_http3_and_is_asked_once(void) {
    start(watched(FulmarModeHTTP3Only));
    NSURLSessionConfiguration *settings = NSURLSessionConfiguration.defaultSessionConfiguration;
    settings.HTTPAdditionalHeaders = @{@"X-Test" : @"added"};
    TaskPinner *pinner = [TaskPinner new];
    pinner->answer = defers;
    NSURLSession *session = sessionOf(settings, pinner);
    for (NSString *path in @[ @"/gzip/1000", @"/echo" ]) {
        NSMutableURLRequest *request = requestTo("TEST_EDGE", path);
        [request setValue:@"br;q=1.0, gzip;q=0.9, deflate;q=0.8"
            forHTTPHeaderField:@"Accept-Encoding"];
        Fetch *fetch = [begin(session, request) expect:0];
        SAME(recorded(@"protocol"), @"h3");
        if (fetch->body.length) CHECK(is_pattern(fetch->body.bytes, 1000));
        else SAME([fetch header:@"Seen-Accept-Encoding"], @"gzip");
    }
    SAME([get(session, "TEST_EDGE", @"/echo", 0) header:@"Seen-X-Test"], @"added");
    CHECK(pinner->asked == 1 && !watcher.bypasses.count);
}

static void nothing_is_sent_to_a_server_that_the_delegate_refuses(Class kind) {
    NSURLSession *plain = sessionOf(nil, nil), *pinned = pinning(kind, refuses);
    NSString *path = counter();
    start(watched(FulmarModeHTTP3Only));
    get(pinned, "TEST_EDGE", path, NSURLErrorServerCertificateUntrusted);
    CHECK(pinnerOf(pinned)->asked == 1);
    SAME(get(plain, "TEST_EDGE", path, 0).text, @"1");
    // Now another session has a connection open, and tickets.
    get(pinned, "TEST_EDGE", path, NSURLErrorServerCertificateUntrusted);
    SAME(get(plain, "TEST_EDGE", path, 0).text, @"2");
    // And here it has one of the system's.
    start(watched(FulmarModeHTTP3));
    SAME(get(plain, "TEST_BLOCKED", path, 0).text, @"3");
    get(pinned, "TEST_BLOCKED", path, NSURLErrorCancelled);
    get(pinned, "TEST_EDGE", path, NSURLErrorCancelled);
    SAME(get(plain, "TEST_EDGE", path, 0).text, @"4");
}

static void sessions_share_a_connection_once_each_has_accepted_it(void) {
    start(watched(FulmarModeHTTP3Only));
    get(sessionOf(nil, nil), "TEST_EDGE", @"/bytes/1", 0);
    for (int i = 0; i < 2; i++) {
        NSURLSession *session = pinning([SessionPinner class], accepts);
        NSMutableArray *fetches = [NSMutableArray array];
        while (fetches.count < 8)
            [fetches addObject:begin(session, requestTo("TEST_EDGE", @"/bytes/1"))];
        for (Fetch *fetch in fetches) [fetch expect:0];
        CHECK(pinnerOf(session)->asked == 1);
    }
    CHECK(watcher->handshakes == 1);
}

static void a_ticket_is_not_resumed_for_a_delegate_that_now_refuses(void) {
    start(watched(FulmarModeHTTP3Only));
    NSURLSession *session = pinning([TaskPinner class], accepts);
    NSString *path = counter();
    get(session, "TEST_EDGE", path, 0);
    pinnerOf(session)->answer = refuses;
    // This retires the connection, and keeps its tickets.
    [FulmarURLProtocol setDataSaver:YES];
    get(session, "TEST_EDGE", path, NSURLErrorServerCertificateUntrusted);
    [FulmarURLProtocol setDataSaver:NO];
    SAME(get(sessionOf(nil, nil), "TEST_EDGE", path, 0).text, @"2");
}

static void a_request_that_joins_a_handshake_is_asked_too(void) {
    start(watched(FulmarModeHTTP3Only));
    NSURLSession *slow = pinning([TaskPinner class], accepts);
    NSURLSession *pinned = pinning([TaskPinner class], refuses);
    NSString *path = counter();
    pinnerOf(slow)->dawdles = YES;
    Fetch *first = begin(slow, requestTo("TEST_EDGE", @"/bytes/1"));
    while (!pinnerOf(slow)->asked) spin(0.005);
    Fetch *second = begin(pinned, requestTo("TEST_EDGE", path));
    while (!pinnerOf(pinned)->asked) spin(0.005);
    pinnerOf(slow)->dawdles = NO;
    [second expect:NSURLErrorServerCertificateUntrusted];
    while (!first->ended) spin(0.005);
    SAME(get(slow, "TEST_EDGE", path, 0).text, @"1");
}

static void a_slow_delegate_holds_up_no_other_session(void) {
    start(watched(FulmarModeHTTP3Only));
    NSURLSession *plain = sessionOf(nil, nil), *slow = pinning([TaskPinner class], accepts);
    get(plain, "TEST_EDGE", @"/bytes/1", 0);
    pinnerOf(slow)->dawdles = YES;
    Fetch *waiting = begin(slow, requestTo("TEST_EDGE", @"/bytes/1"));
    while (!pinnerOf(slow)->asked) spin(0.005);
    get(plain, "TEST_EDGE", @"/bytes/1", 0);
    CHECK(!waiting->ended);
    pinnerOf(slow)->dawdles = NO;
    [waiting expect:0];
}

static void a_delegates_own_anchors_hold(FulmarMode mode, NSInteger code) {
    start(watched(mode));
    NSString *path = counter();
    get(pinning([AnchorPinner class], defers), "TEST_EDGE", path, code);
    SAME(get(sessionOf(nil, nil), "TEST_EDGE", path, 0).text, @"1");
}

static void cancelBeforeItsDelegateIsAsked(NSURLSession *session, Fetch *fetch) {
    while (!session.delegateQueue.operationCount) spin(0.005);
    [fetch->task cancel];
    [fetch expect:NSURLErrorCancelled];
}

static void a_task_that_has_ended_accepts_nothing_for_its_session(void) {
    start(watched(FulmarModeHTTP3Only));
    NSURLSession *plain = sessionOf(nil, nil), *pinned = pinning([ForgetfulPinner class], refuses);
    NSString *path = counter();
    get(plain, "TEST_EDGE", path, 0);
    pinned.delegateQueue.suspended = YES;
    cancelBeforeItsDelegateIsAsked(pinned, begin(pinned, requestTo("TEST_EDGE", path)));
    pinned.delegateQueue.suspended = NO;
    [[FulmarSession sessionFor:pinned].queue waitUntilAllOperationsAreFinished];
    // Nor does it cost others their connection.
    SAME(get(plain, "TEST_EDGE", path, 0).text, @"2");
    CHECK(watcher->handshakes == 1);
    get(pinned, "TEST_EDGE", path, NSURLErrorServerCertificateUntrusted);
}

static void a_request_that_has_left_a_handshake_does_not_fail_it(void) {
    start(watched(FulmarModeHTTP3Only));
    NSURLSession *pinned = pinning([TaskPinner class], refuses);
    NSURLRequest *request = requestTo("TEST_EDGE", @"/bytes/1");
    pinned.delegateQueue.suspended = YES;
    Fetch *leaving = begin(pinned, request);
    Fetch *staying = begin(sessionOf(nil, nil), requestTo("TEST_EDGE", @"/bytes/2"));
    cancelBeforeItsDelegateIsAsked(pinned, leaving);
    while ([FulmarEngine.current.gate callerOfURL:request.URL]) spin(0.005);
    pinned.delegateQueue.suspended = NO;
    [staying expect:0];
    get(pinned, "TEST_EDGE", @"/bytes/1", NSURLErrorServerCertificateUntrusted);
}

static void spellings_of_a_host_agree(void) {
    SAME(FulmarHostKey(@"A.Test."), FulmarHostKey(@"a.test"));
    SAME(FulmarHostKey(@"[0:0:0:0:0:0:0:1]"), FulmarHostKey(@"::1"));
}

static void expectBypass(NSURLSessionTask *task, NSString *reason) {
    CHECK(![FulmarURLProtocol canInitWithTask:task]);
    SAME(watcher.bypasses.lastObject, reason);
}

static void what_fulmar_cannot_ask_or_honour_stays_with_the_system(void) {
    start(watched(FulmarModeHTTP3Only));
    watcher->lacksHook = YES;
    NSURLRequest *request = requestTo("TEST_EDGE", @"/bytes/1");
    NSURLSessionTask *task = [sessionOf(nil, nil) dataTaskWithRequest:request];
    CHECK([FulmarURLProtocol canInitWithTask:task]);
    task.delegate = (id)[TaskPinner new];
    expectBypass(task, @"task-delegate");
    task->_session = nil;
    expectBypass(task, @"hidden-delegate");
    task = [NSURLSessionTask new];
    task.currentRequest = request;
    expectBypass(task, @"unsupported");
    for (NSArray *row in @[
             @[ @"connectionProxyDictionary", @{@"HTTPSProxy" : @"127.0.0.1"}, @"proxy" ],
             @[ @"allowsCellularAccess", @0, @"network-limits" ],
             @[ @"proxyConfigurations", @[ @"one" ], @"proxy" ],
             @[ @"TLSMaximumSupportedProtocolVersion", @0x0303, @"tls-version" ],
         ]) {
        NSURLSessionConfiguration *settings = NSURLSessionConfiguration.defaultSessionConfiguration;
        [settings setValue:[row objectAtIndex:1] forKey:row.firstObject];
        expectBypass([sessionOf(settings, nil) dataTaskWithRequest:request], row.lastObject);
    }
}

static void the_task_behind_a_connection_does_not_pass_for_a_sessions(void) {
    FulmarConfiguration *configuration = watched(FulmarModeHTTP3Only);
    start(configuration);
    NSURLSessionTask *task = [sessionOf(nil, nil) dataTaskWithRequest:requestTo("TEST_EDGE", @"/")];
    task->_ofConnection = YES;
    expectBypass(task, @"hidden-delegate");
    [configuration skipDelegateTrustForHost:@"127.0.0.1"];
    start(configuration);
    CHECK([FulmarURLProtocol canInitWithTask:task]);
}

static void the_apps_own_protocols_are_asked_first(void) {
    NSURLSessionConfiguration *settings = NSURLSessionConfiguration.defaultSessionConfiguration;
    Class own = [Pinner class], systems = NSClassFromString(@"_NSHTTPSURLProtocol");
    settings.protocolClasses = @[ own, systems ];
    for (int i = 0; i < 2; i++) [FulmarURLProtocol installInSessionConfiguration:settings];
    SAME(settings.protocolClasses, @[ own, [FulmarURLProtocol class], systems ]);
}

static void the_hook_sees_requests_that_http3_cannot_carry(void) {
    start(watched(FulmarModeHTTP3Only));
    NSURLSessionConfiguration *settings = NSURLSessionConfiguration.defaultSessionConfiguration;
    settings.TLSMaximumSupportedProtocolVersion = 0x0303;
    NSString *path = counter();
    watcher->refuses = YES;
    get(sessionOf(settings, nil), "TEST_EDGE", path, NSURLErrorServerCertificateUntrusted);
    [FulmarNetwork.shared pathLost];
    get(sessionOf(nil, nil), "TEST_EDGE", path, NSURLErrorServerCertificateUntrusted);
    findPath(FULMAR_NETWORK_WIFI, @"10.0.0.1");
    watcher->refuses = NO;
    SAME(get(sessionOf(settings, nil), "TEST_EDGE", path, 0).text, @"1");
    SAME(watcher.bypasses, @[ @"tls-version", @"offline", @"tls-version" ]);
    CHECK(!watcher.records.count);
}

static void the_app_may_move_a_hosts_pins_to_the_hook(FulmarMode mode) {
    FulmarConfiguration *configuration = watched(mode);
    [configuration skipDelegateTrustForHost:@"127.0.0.1"];
    start(configuration);
    watcher->refuses = YES;
    NSURLSession *session = pinning([TaskPinner class], refuses);
    get(session, "TEST_EDGE", @"/bytes/1", NSURLErrorServerCertificateUntrusted);
    watcher->refuses = NO;
    get(session, "TEST_CADDY", @"/bytes/1", 0);
    CHECK(!pinnerOf(session)->asked);
}

static void a_server_that_asks_for_a_certificate_stays_with_the_system(void) {
    FulmarConfiguration *configuration = watched(FulmarModeDiscover);
    NSString *folder = [@(setting("TEST_SCRATCH")) stringByAppendingPathComponent:@"asking"];
    configuration.stateDirectory = [NSURL fileURLWithPath:folder];
    start(configuration);
    watcher->lacksHook = YES;
    NSURLSession *session = pinning([TaskPinner class], defers);
    CHECK([[get(session, "TEST_ASKING", @"/bytes/1", 0) header:@"Alt-Svc"] hasPrefix:@"h3="]);
    CHECK(pinnerOf(session)->askedForCertificate == 1);
    get(session, "TEST_ASKING", @"/bytes/1", 0);
    SAME(watcher.bypasses, @[ @"client-certificate" ]);
    CHECK(lastSystemSession == session);

    // Nor does the next launch know of its HTTP/3, as it does of the other port's.
    get(session, "TEST_CADDY", @"/bytes/1", 0);
    NSString *file = [folder stringByAppendingPathComponent:@"state.json"], *state = nil;
    NSString * (^offer)(const char *) = ^(const char *server) {
        return [NSString stringWithFormat:@"\"port\":%@", requestTo(server, folder).URL.port];
    };
    for (; ![state containsString:offer("TEST_CADDY")]; spin(0.02))
        state = [NSString stringWithContentsOfFile:file encoding:NSUTF8StringEncoding error:NULL];
    CHECK_THAT(![state containsString:offer("TEST_ASKING")], state.UTF8String);
}

static void the_delegate_changes_or_declines_a_redirect(FulmarMode mode) {
    start(watched(mode));
    Redirector *redirector = [Redirector new];
    NSURLSession *session = sessionOf(nil, redirector);
    NSString *path = [NSString stringWithFormat:@"/redirect/302?to=%s/echo", setting("TEST_EDGE")];
    SAME([get(session, "TEST_EDGE", path, 0) header:@"Seen-X-Test"], @"changed");
    redirector->declines = YES;
    Fetch *declined = get(session, "TEST_EDGE", path, 0);
    CHECK(((NSHTTPURLResponse *)declined->task.response).statusCode == 302);
    // GNUstep's own stack drops a redirect's body.
    if (mode != FulmarModeSystem) SAME(declined.text, @"moved");
}

static void cookies_are_the_sessions_own(void) {
    start(watched(FulmarModeHTTP3Only));
    NSString *path = @"/redirect/302?to=/echo&cookie=flavour%3Doat%3B%20Path%3D/";
    SAME([get(sessionOf(nil, nil), "TEST_EDGE", path, 0) header:@"Seen-Cookie"], @"flavour=oat");
    NSURLSessionConfiguration *settings = NSURLSessionConfiguration.defaultSessionConfiguration;
    settings.HTTPCookieStorage = nil;
    CHECK(![get(sessionOf(settings, nil), "TEST_EDGE", path, 0) header:@"Seen-Cookie"]);
}

static void a_sessions_timeout_and_policies_hold_over_http3(void) {
    start(watched(FulmarModeHTTP3Only));
    NSURLSessionConfiguration *settings = NSURLSessionConfiguration.defaultSessionConfiguration;
    settings.HTTPCookieAcceptPolicy = NSHTTPCookieAcceptPolicyNever;
    NSString *path = @"/redirect/302?to=/echo&cookie=unwanted%3D1%3B%20Path%3D/";
    CHECK(![[get(sessionOf(settings, nil), "TEST_EDGE", path, 0) header:@"Seen-Cookie"]
        containsString:@"unwanted"]);

    settings.timeoutIntervalForRequest = 0.05;
    get(sessionOf(settings, nil), "TEST_EDGE", @"/delay/30000", NSURLErrorTimedOut);
    settings.requestCachePolicy = NSURLRequestReturnCacheDataDontLoad;
    get(sessionOf(settings, nil), "TEST_EDGE", @"/bytes/1", NSURLErrorResourceUnavailable);

    NSMutableURLRequest *own = requestTo("TEST_EDGE", @"/delay/200");
    own.timeoutInterval = 600;
    own.cachePolicy = NSURLRequestReloadIgnoringLocalCacheData;
    SAME([begin(sessionOf(settings, nil), own) expect:0].text, @"late");
}

static void a_handed_back_request_keeps_its_sessions_settings(void) {
    start(watched(FulmarModeHTTP3));
    NSURLSessionConfiguration *settings = NSURLSessionConfiguration.defaultSessionConfiguration;
    settings.waitsForConnectivity = YES;
    settings.TLSMinimumSupportedProtocolVersion = 0x0304;
    settings.multipathServiceType = 2;
    settings.URLCredentialStorage = NSURLCredentialStorage.sharedCredentialStorage;
    NSURLSession *session = sessionOf(settings, nil);
    get(session, "TEST_BLOCKED", @"/bytes/1", 0);
    NSURLSession *twin = [lastSystemSession retain];
    NSURLSessionConfiguration *kept = twin.configuration;
    CHECK(twin != session && kept.waitsForConnectivity && kept.multipathServiceType == 2);
    CHECK(kept.TLSMinimumSupportedProtocolVersion == 0x0304 && !kept.HTTPCookieStorage);
    CHECK(kept.URLCredentialStorage == settings.URLCredentialStorage);
    get(session, "TEST_BLOCKED", @"/bytes/1", 0);
    CHECK(lastSystemSession == twin);
    // New settings may have new pins.
    start(watched(FulmarModeHTTP3));
    get(session, "TEST_BLOCKED", @"/bytes/1", 0);
    CHECK(lastSystemSession != twin && twin->_invalidated);
}

// It is the system that knows whether to wait for a network.
static void a_server_that_cannot_be_reached_is_tried_with_those_settings(void) {
    // A port that is ours, and refuses.
    struct sockaddr_in address = {AF_INET, 0, {htonl(INADDR_LOOPBACK)}};
    socklen_t size = sizeof address;
    int tcp = socket(AF_INET, SOCK_STREAM, 0);
    CHECK(!bind(tcp, (void *)&address, size) && !getsockname(tcp, (void *)&address, &size));
    uint16_t port = ntohs(address.sin_port);
    FulmarConfiguration *configuration = watched(FulmarModeHTTP3);
    [configuration addHintForHost:@"127.0.0.1" port:port];
    start(configuration);
    NSURLSessionConfiguration *settings = NSURLSessionConfiguration.defaultSessionConfiguration;
    settings.waitsForConnectivity = YES;
    NSURL *url = [NSURL URLWithString:[NSString stringWithFormat:@"https://127.0.0.1:%d/", port]];
    lastSystemSession = nil;
    Fetch *fetch = begin(sessionOf(settings, nil), [NSURLRequest requestWithURL:url]);
    while (!fetch->ended) spin(0.005);
    CHECK(fetch->error && lastSystemSession.configuration.waitsForConnectivity);
    CHECK(!watcher.bypasses.count);
    close(tcp);
}

static void measureHandover(void *gate, fulmar_request *request, const fulmar_outcome *end) {
    FulmarMeasure(gate, fulmar_request_take_handover(request));
}

// Loopback is never slow enough for the core to ask, so an ordinary handover stands in.
static NSDictionary *measure(NSURL *url) {
    FulmarEngine *engine = FulmarEngine.current;
    NSUInteger before = watcher.records.count;
    fulmar_callbacks callbacks = {.size = sizeof callbacks, .on_failed = measureHandover};
    fulmar_request *request;
    CHECK(!fulmar_request_new(engine.client, "GET", url.absoluteString.UTF8String, &request));
    CHECK(!fulmar_request_set_tcp_only(request, true));
    CHECK(!fulmar_request_start(request, &callbacks, engine.gate));
    while (watcher.records.count == before) spin(0.005);
    fulmar_request_free(request);
    return lastRecord();
}

static void tcp_is_measured_only_in_the_session_of_a_request_under_way(void) {
    start(watched(FulmarModeHTTP3Only));
    NSURLSession *session = pinning([TaskPinner class], accepts);
    NSURLRequest *request = requestTo("TEST_EDGE", @"/bytes/33000");
    SAME([measure(request.URL) objectForKey:@"error"], @"cancelled");
    FulmarEngine *engine = FulmarEngine.current;
    FulmarCaller *caller = [[FulmarCaller alloc] initWithTask:[session dataTaskWithRequest:request]
                                                      request:request
                                                configuration:engine.configuration];
    CHECK([engine.gate admit:caller toClient:engine.client waiting:NO]);
    SAME([measure(request.URL) objectForKey:@"bytes_received"], @33000);
    SAME(recorded(@"error"), NSNull.null);
    CHECK(pinnerOf(session)->asked == 1);
}

static void repeatThePath(void) { findPath(FULMAR_NETWORK_WIFI, @"10.0.0.1"); }

static void changeThePath(void) { findPath(FULMAR_NETWORK_WIFI, @"10.0.0.2"); }

static void loseAndFindThePath(void) {
    [FulmarNetwork.shared pathLost];
    repeatThePath();
}

static int handshakesWhen(void (*interruption)(void)) {
    repeatThePath();
    start(watched(FulmarModeHTTP3Only));
    watcher->interruption = interruption;
    get(sessionOf(nil, nil), "TEST_EDGE", @"/bytes/1", 0);
    return watcher->handshakes;
}

static void only_a_new_path_restarts_a_handshake(void) {
    CHECK(handshakesWhen(repeatThePath) == 1);
    CHECK(handshakesWhen(changeThePath) == 2);
    CHECK(handshakesWhen(loseAndFindThePath) == 2);
    CHECK(handshakesWhen(enterForeground) == 2);
}

static void with_no_path_the_system_fails_or_waits_as_the_session_says(void) {
    start(watched(FulmarModeHTTP3Only));
    watcher->lacksHook = YES;
    NSURLSession *session = sessionOf(nil, nil);
    [FulmarNetwork.shared pathLost];
    get(session, "TEST_EDGE", @"/bytes/1", 0);
    SAME(watcher.bypasses, @[ @"offline" ]);
    CHECK(lastSystemSession == session);
    repeatThePath();
    get(session, "TEST_EDGE", @"/bytes/1", 0);
    SAME(recorded(@"protocol"), @"h3");
}

int main(void) {
    @autoreleasepool {
        RUN(the_first_request_waits_for_the_path_monitor());
        RUN(a_session_like_alamofires_gets_http3_and_is_asked_once());
        RUN(nothing_is_sent_to_a_server_that_the_delegate_refuses([SessionPinner class]));
        RUN(nothing_is_sent_to_a_server_that_the_delegate_refuses([TaskPinner class]));
        RUN(sessions_share_a_connection_once_each_has_accepted_it());
        RUN(a_ticket_is_not_resumed_for_a_delegate_that_now_refuses());
        RUN(a_request_that_joins_a_handshake_is_asked_too());
        RUN(a_slow_delegate_holds_up_no_other_session());
        RUN(a_delegates_own_anchors_hold(FulmarModeHTTP3Only,
                                         NSURLErrorServerCertificateUntrusted));
        RUN(a_delegates_own_anchors_hold(FulmarModeSystem, NSURLErrorCancelled));
        RUN(a_task_that_has_ended_accepts_nothing_for_its_session());
        RUN(a_request_that_has_left_a_handshake_does_not_fail_it());
        RUN(spellings_of_a_host_agree());
        RUN(what_fulmar_cannot_ask_or_honour_stays_with_the_system());
        RUN(the_task_behind_a_connection_does_not_pass_for_a_sessions());
        RUN(the_apps_own_protocols_are_asked_first());
        RUN(the_hook_sees_requests_that_http3_cannot_carry());
        RUN(the_app_may_move_a_hosts_pins_to_the_hook(FulmarModeHTTP3Only));
        RUN(the_app_may_move_a_hosts_pins_to_the_hook(FulmarModeSystem));
        RUN(a_server_that_asks_for_a_certificate_stays_with_the_system());
        RUN(the_delegate_changes_or_declines_a_redirect(FulmarModeHTTP3Only));
        RUN(the_delegate_changes_or_declines_a_redirect(FulmarModeSystem));
        RUN(cookies_are_the_sessions_own());
        RUN(a_sessions_timeout_and_policies_hold_over_http3());
        RUN(a_handed_back_request_keeps_its_sessions_settings());
        RUN(a_server_that_cannot_be_reached_is_tried_with_those_settings());
        RUN(tcp_is_measured_only_in_the_session_of_a_request_under_way());
        RUN(only_a_new_path_restarts_a_handshake());
        RUN(with_no_path_the_system_fails_or_waits_as_the_session_says());
    }
}
