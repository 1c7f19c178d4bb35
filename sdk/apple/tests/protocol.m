// The NSURLProtocol as an app sees it, through NSURLConnection. GNUstep's has no cache and adds
// cookies by itself, so the tests of those two stand in for the loading system.

#import "FulmarBypass.h"
#import "FulmarCaching.h"
#import "fixture.h"

// An app's delegate, or the loading system's end of a protocol.
@interface Probe : NSObject {
@public
    NSURLConnection *connection;
    NSHTTPURLResponse *response;
    NSURLRequest *redirect;
    NSMutableData *body;
    NSError *error;
    NSURLCacheStoragePolicy storage;
    NSUInteger largest;
    BOOL ended, cancelsAtData;
}
@end

@implementation Probe
- (void)note {
    CHECK(NSThread.isMainThread && !ended);
}
- (NSURLRequest *)connection:(id)sender
             willSendRequest:(NSURLRequest *)request
            redirectResponse:(NSURLResponse *)cause {
    [self note];
    redirect = [request retain];
    return request;
}
- (void)connection:(id)sender
    didReceiveAuthenticationChallenge:(NSURLAuthenticationChallenge *)challenge {
    NSURLCredential *ann = [NSURLCredential credentialWithUser:@"ann"
                                                      password:@"sesame"
                                                   persistence:NSURLCredentialPersistenceNone];
    [challenge.sender useCredential:ann forAuthenticationChallenge:challenge];
}
- (void)connection:(id)sender didReceiveResponse:(NSURLResponse *)head {
    [self note];
    CHECK(!response);
    response = (NSHTTPURLResponse *)[head retain];
    body = [NSMutableData new];
}
- (void)connection:(id)sender didReceiveData:(NSData *)data {
    [self note];
    CHECK(response);
    [body appendData:data];
    largest = MAX(largest, data.length);
    ended = cancelsAtData;
    if (ended) [connection cancel];
}
- (void)connection:(id)sender didFailWithError:(NSError *)failure {
    [self note];
    error = [failure retain];
    ended = YES;
}
- (void)connectionDidFinishLoading:(id)sender {
    [self connection:sender didFailWithError:nil];
}

- (void)URLProtocol:(id)sender
    didReceiveResponse:(NSURLResponse *)head
    cacheStoragePolicy:(NSURLCacheStoragePolicy)policy {
    storage = policy;
    [self connection:sender didReceiveResponse:head];
}
- (void)URLProtocol:(id)sender
    wasRedirectedToRequest:(NSURLRequest *)request
          redirectResponse:(NSURLResponse *)cause {
    [self connection:sender willSendRequest:request redirectResponse:cause];
}
- (void)URLProtocol:(id)sender didLoadData:(NSData *)data {
    [self connection:sender didReceiveData:data];
}
- (void)URLProtocol:(id)sender didFailWithError:(NSError *)failure {
    [self connection:sender didFailWithError:failure];
}
- (void)URLProtocolDidFinishLoading:(id)sender {
    [self connection:sender didFailWithError:nil];
}

- (Probe *)start:(NSURLRequest *)request {
    connection = [[NSURLConnection alloc] initWithRequest:request delegate:self];
    return self;
}
- (Probe *)expect:(NSInteger)code {
    while (!ended) spin(0.005);
    CHECK_THAT(error.code == code, error.description.UTF8String ?: "no error");
    if (error)
        SAME(error.domain, code == NSUserCancelledError ? NSCocoaErrorDomain : NSURLErrorDomain);
    return self;
}
- (NSString *)text {
    return [[[NSString alloc] initWithData:body encoding:NSUTF8StringEncoding] autorelease];
}
- (NSString *)header:(NSString *)name {
    return FulmarHeader(response.allHeaderFields, name);
}
- (BOOL)hasPattern:(NSUInteger)size {
    return body.length == size && is_pattern(body.bytes, size);
}
@end

static Probe *load(NSURLRequest *request, NSInteger code) {
    return [[[Probe new] start:request] expect:code];
}

static Probe *loadDirectly(NSURLRequest *request, Probe *stored, NSInteger code) {
    Probe *probe = [Probe new];
    id cached = stored ? [[NSCachedURLResponse alloc] initWithResponse:stored->response
                                                                  data:stored->body]
                       : nil;
    NSURLProtocol *protocol = [[FulmarURLProtocol alloc] initWithRequest:request
                                                          cachedResponse:cached
                                                                  client:(id)probe];
    [protocol startLoading];
    [probe expect:code];
    [protocol stopLoading];
    [protocol release];
    return probe;
}

// No delegate of an NSURLConnection can be asked about trust.
static FulmarConfiguration *configured(FulmarMode mode) {
    FulmarConfiguration *configuration = watched(mode);
    [configuration skipDelegateTrustForHost:@"127.0.0.1"];
    return configuration;
}

static void restart(FulmarMode mode) { start(configured(mode)); }

static NSMutableURLRequest *upload(const char *server, NSString *path, NSData *body,
                                   BOOL streamed) {
    NSMutableURLRequest *request = requestTo(server, path);
    request.HTTPMethod = @"POST";
    if (streamed) request.HTTPBodyStream = [NSInputStream inputStreamWithData:body];
    else request.HTTPBody = body;
    [FulmarURLProtocol setHandles:YES request:request];
    return request;
}

static void an_image_loads_over_http3(const char *server) {
    Probe *probe = load(requestTo(server, @"/bytes/33000#top"), 0);
    CHECK(probe->response.statusCode == 200 && [probe hasPattern:33000]);
    SAME([probe header:@"Content-Type"], @"image/jpeg");
    SAME([lastRecord() objectForKey:@"protocol"], @"h3");
    CHECK(
        [[load(requestTo(server, @"/echo"), 0) header:@"Seen-User-Agent"] hasPrefix:@"protocol/"]);
}

static void gzip_is_decoded(const char *server) {
    Probe *probe = load(requestTo(server, @"/gzip/1000000"), 0);
    CHECK([probe hasPattern:1000000] && ![probe header:@"Content-Length"]);
    load(requestTo(server, @"/gzip/100000?cut=1"), FulmarErrorCannotDecodeContentData);
}

static void bodies_are_sent_and_follow_a_307(const char *server) {
    NSData *body = load(requestTo(server, @"/bytes/300000"), 0)->body;
    for (int streamed = 0; streamed < 2; streamed++) {
        Probe *probe = load(upload(server, @"/redirect/307?to=/echo", body, streamed), 0);
        CHECK([probe hasPattern:300000]);
        SAME([probe header:@"Seen-Method"], @"POST");
    }
    NSMutableURLRequest *unreadable = upload(server, @"/echo", body, YES);
    unreadable.HTTPBodyStream =
        [NSInputStream inputStreamWithFileAtPath:@(setting("TEST_SCRATCH"))];
    Probe *probe = [[Probe new] start:unreadable];
    while (!probe->ended) spin(0.005);
    CHECK(probe->error && probe->error.code != NSURLErrorCancelled);
}

static void a_redirect_to_another_origin_drops_secrets(void) {
    NSString *path = [NSString stringWithFormat:@"/redirect/302?to=%s/echo", setting("TEST_CADDY")];
    NSMutableURLRequest *request =
        upload("TEST_EDGE", path, [NSData dataWithBytes:"x" length:1], NO);
    [request setValue:@"Bearer secret" forHTTPHeaderField:@"Authorization"];
    [request setValue:@"kept" forHTTPHeaderField:@"X-Test"];
    Probe *probe = load(request, 0);
    SAME([probe header:@"Seen-Method"], @"GET");
    SAME([probe header:@"Seen-X-Test"], @"kept");
    CHECK(![probe header:@"Seen-Authorization"] && !probe->body.length);
}

static void a_redirect_is_followed_by_a_cancellation_and_nothing_else(void) {
    Probe *probe =
        loadDirectly(requestTo("TEST_EDGE", @"/redirect/302?to=/echo"), nil, NSUserCancelledError);
    spin(0.05);
    SAME(probe->redirect.URL.path, @"/echo");
    CHECK(!probe->response);
}

static void cookies_go_to_the_shared_storage(void) {
    Probe *probe = load(
        requestTo("TEST_EDGE", @"/redirect/302?to=/echo&cookie=flavour%3Doat%3B%20Path%3D/"), 0);
    SAME([probe header:@"Seen-Cookie"], @"flavour=oat");
    NSMutableURLRequest *request = requestTo("TEST_EDGE", @"/echo");
    SAME([loadDirectly(request, nil, 0) header:@"Seen-Cookie"], @"flavour=oat");
    request.HTTPShouldHandleCookies = NO;
    CHECK(![loadDirectly(request, nil, 0) header:@"Seen-Cookie"]);
}

static void a_cached_response_is_used_or_revalidated(void) {
    NSMutableURLRequest *fresh = requestTo("TEST_EDGE", @"/cached/objc-fresh?control=max-age=600");
    NSMutableURLRequest *stale = requestTo("TEST_EDGE", @"/cached/objc-stale?control=max-age=0");
    Probe *stored = loadDirectly(fresh, nil, 0);
    CHECK(stored->storage == NSURLCacheStorageAllowed);
    SAME([loadDirectly(fresh, stored, 0) header:@"Visits"], @"1");
    fresh.cachePolicy = NSURLRequestReloadIgnoringLocalCacheData;
    SAME(loadDirectly(fresh, stored, 0).text, @"2");

    stored = loadDirectly(stale, nil, 0);
    Probe *validated = loadDirectly(stale, stored, 0);
    CHECK(validated->response.statusCode == 200);
    SAME(validated.text, @"1");
    SAME([validated header:@"Visits"], @"2");
    stale.cachePolicy = NSURLRequestReturnCacheDataDontLoad;
    SAME([loadDirectly(stale, stored, 0) header:@"Visits"], @"1");
    loadDirectly(stale, nil, NSURLErrorResourceUnavailable);
    CHECK(loadDirectly(requestTo("TEST_EDGE", @"/cached/objc-secret?control=No-Store"), nil, 0)
              ->storage == NSURLCacheStorageNotAllowed);
}

static void freshness_follows_the_headers(void) {
    NSURLRequest *request = requestTo("TEST_EDGE", @"/");
    NSString *now = [load(requestTo("TEST_EDGE", @"/echo"), 0) header:@"Date"];
    NSString *past = @"Sun, 06 Nov 1994 08:49:37 GMT", *future = @"Thu, 06 Nov 2194 08:49:37 GMT";
    NSArray *fresh = @[
        @{@"Expires" : future}, @{@"Last-Modified" : past},
        @{@"Cache-Control" : @"public, Max-Age=600", @"Vary" : @"Accept-Encoding"}
    ];
    NSArray *stale = @[
        @{}, @{@"Expires" : @"0", @"Last-Modified" : past},
        @{@"Cache-Control" : @"max-age=600", @"Age" : @"600"},
        @{@"Cache-Control" : @"max-age=600", @"Date" : past},
        @{@"Cache-Control" : @"max-age=600", @"Date" : future},
        @{@"Cache-Control" : @"max-age=600, no-cache"},
        @{@"Cache-Control" : @"max-age=600", @"Vary" : @"Cookie"}
    ];
    for (NSDictionary *some in [fresh arrayByAddingObjectsFromArray:stale]) {
        NSMutableDictionary *fields = [NSMutableDictionary dictionaryWithObject:now forKey:@"Date"];
        [fields addEntriesFromDictionary:some];
        CHECK_THAT(FulmarCacheSatisfies(FulmarResponse(request.URL, 200, fields), request) ==
                       [fresh containsObject:some],
                   some.description.UTF8String);
    }
}

static void silence_times_out_and_suspension_does_not(void) {
    NSMutableURLRequest *request = requestTo("TEST_EDGE", @"/stall");
    request.timeoutInterval = 0.3;
    SAME([load(request, NSURLErrorTimedOut)->error.userInfo objectForKey:@"NSErrorFailingURLKey"],
         request.URL);

    request = requestTo("TEST_EDGE", @"/delay/2600?head=first");
    request.timeoutInterval = 2;
    Probe *probe = [[Probe new] start:request];
    while (!probe->response && !probe->ended) spin(0.005);
    CHECK(!system("kill -STOP $PPID; sleep 2.4; kill -CONT $PPID"));
    enterForeground();
    SAME([probe expect:0].text, @"late");
}

static void a_cancelled_load_falls_silent(void) {
    restart(FulmarModeHTTP3Only);
    Probe *probe = [Probe new];
    probe->cancelsAtData = YES;
    [[probe start:requestTo("TEST_EDGE", @"/stall")] expect:0];
    SAME([lastRecord() objectForKey:@"error"], @"cancelled");
    spin(0.05);
}

static void a_busy_app_holds_the_server_back_across_a_change_of_network(void) {
    Probe *probe = [[Probe new] start:requestTo("TEST_EDGE", @"/bytes/12000000")];
    sleep(1);
    findPath(FULMAR_NETWORK_CELLULAR, @"10.0.0.1");
    CHECK([[probe expect:0] hasPattern:12000000] && probe->largest < 2000000);
    load(requestTo("TEST_EDGE", @"/bytes/1"), 0);
    SAME([lastRecord() objectForKey:@"network"], @"cellular");
}

static void trust_is_the_systems_and_then_the_pins(void) {
    FulmarConfiguration *configuration = configured(FulmarModeHTTP3Only);
    configuration.extraRoots = @[];
    start(configuration);
    load(requestTo("TEST_EDGE", @"/bytes/1"), NSURLErrorServerCertificateUntrusted);
    CHECK(!watcher->chain);
    restart(FulmarModeHTTP3Only);
    watcher->refuses = YES;
    load(requestTo("TEST_EDGE", @"/bytes/1"), NSURLErrorServerCertificateUntrusted);
    CHECK(watcher->chain.count == 1);
}

static void a_connection_that_may_pin_is_returned_unsent(void) {
    start(watched(FulmarModeHTTP3Only));
    NSURLRequest *request = requestTo("TEST_EDGE", @"/bytes/1");
    Probe *probe = loadDirectly(request, nil, NSUserCancelledError);
    SAME(watcher.bypasses, @[ @"hidden-delegate" ]);
    SAME(probe->redirect.URL, request.URL);
    CHECK(![FulmarURLProtocol canInitWithRequest:probe->redirect]);
    CHECK(!probe->response && !watcher->chain);
}

static void pinned_domains_match_by_whole_labels(void) {
    NSDictionary *info = @{@"NSAppTransportSecurity" : @{@"NSPinnedDomains" : @{@"A.test" : @{}}}};
    for (NSString *host in @[ @"a.test", @"a.TEST.", @"b.a.test" ])
        CHECK_THAT(FulmarInfoPins(info, host), host.UTF8String);
    CHECK(!FulmarInfoPins(info, @"ba.test") && !FulmarInfoPins(@{}, @"a.test"));
}

static void the_systems_response_reveals_http3(void) {
    restart(FulmarModeDiscover);
    CHECK([load(requestTo("TEST_CADDY", @"/bytes/33000"), 0) hasPattern:33000]);
    SAME([lastRecord() objectForKey:@"why"], @"undiscovered");
    SAME([lastRecord() objectForKey:@"bytes_received"], @33000);
    // On a busy machine TCP may win the first race.
    for (int tries = 0; ![[lastRecord() objectForKey:@"protocol"] isEqual:@"h3"]; tries++) {
        CHECK(tries < 50);
        load(requestTo("TEST_CADDY", @"/bytes/33000"), 0);
    }
}

static void the_system_takes_over_when_udp_is_blocked(void) {
    restart(FulmarModeHTTP3);
    Probe *probe = load(requestTo("TEST_BLOCKED", @"/redirect/302?to=/bytes/33000"), 0);
    CHECK([probe hasPattern:33000] && probe->redirect);
    SAME([watcher.records.firstObject objectForKey:@"why"], @"tcp-won-race");
    for (int streamed = 0; streamed < 2; streamed++)
        CHECK([load(upload("TEST_BLOCKED", @"/echo", probe->body, streamed), 0) hasPattern:33000]);
}

static void the_system_fetches_the_rest_when_udp_dies(void) {
    do {
        restart(FulmarModeHTTP3);
        Probe *probe = load(requestTo("TEST_DYING", @"/bytes/600000"), 0);
        CHECK(probe->response.statusCode == 200 && [probe hasPattern:600000]);
    } while ([[lastRecord() objectForKey:@"why"] isEqual:@"tcp-won-race"]);
    SAME([lastRecord() objectForKey:@"attempts"], @2);
}

static void the_system_is_given_the_local_proxy_for_a_relayed_host(void) {
    restart(FulmarModeDiscover);
    CHECK(!FulmarURLProtocol.localProxy);
    for (NSString *host in @[ @"127.0.0.1", @"*.elsewhere.test" ]) {
        FulmarConfiguration *configuration = configured(FulmarModeDiscover);
        [configuration setRelay:[NSURL URLWithString:@(setting("TEST_EDGE"))]
                          hosts:@[ host ]
                          token:nil];
        start(configuration);
        FulmarLocalProxy *proxy = FulmarURLProtocol.localProxy;
        CHECK(proxy.port && proxy.secret.length == 32);
        CHECK([load(requestTo("TEST_BLOCKED", @"/bytes/33000"), 0) hasPattern:33000]);
        id given = lastSystemSession.configuration.proxyConfigurations.firstObject;
        CHECK(given == ([host hasPrefix:@"*"] ? nil : proxy));
    }
}

static void a_challenge_reaches_the_app(void) {
    SAME(load(requestTo("TEST_CADDY", @"/private"), 0).text, @"welcome");
}

static void expectBypass(NSURLRequest *request, NSString *reason) {
    NSUInteger before = watcher.bypasses.count;
    CHECK(![FulmarURLProtocol canInitWithRequest:request] && watcher.bypasses.count == before + 1);
    SAME(watcher.bypasses.lastObject, reason);
}

static void some_requests_stay_with_the_system_and_the_app_hears_why(void) {
    NSMutableURLRequest *request = requestTo("TEST_EDGE", @"/");
    CHECK([FulmarURLProtocol canInitWithRequest:request]);
    [FulmarURLProtocol setEnabled:NO];
    expectBypass(request, @"disabled");
    [FulmarURLProtocol setEnabled:YES];
    request.HTTPMethod = @"POST";
    expectBypass(request, @"upload");
    FulmarConfiguration *configuration = configured(FulmarModeHTTP3Only);
    configuration.handlesUploads = YES;
    start(configuration);
    watcher->lacksHook = YES;
    for (NSString *codings in @[ @"gzip, br", @"identity", @"br;q=0", @"GZIP; q=0.1, zstd" ]) {
        [request setValue:codings forHTTPHeaderField:@"Accept-Encoding"];
        CHECK_THAT([FulmarURLProtocol canInitWithRequest:request], codings.UTF8String);
    }
    for (NSString *codings in @[ @"br", @"br, gzip;q=0", @"zstd, identity" ]) {
        [request setValue:codings forHTTPHeaderField:@"Accept-Encoding"];
        expectBypass(request, @"coding");
    }
    [FulmarURLProtocol setHandles:NO request:request];
    expectBypass(request, @"opted-out");
    for (NSString *url in @[ @"http://127.0.0.1/", @"https://ann:sesame@127.0.0.1/", @"file:///" ])
        expectBypass([NSURLRequest requestWithURL:[NSURL URLWithString:url]], @"unsupported");
}

static void bad_input_gets_an_error(void) {
    NSError *error = nil;
    FulmarConfiguration *configuration = [[FulmarConfiguration new] autorelease];
    [configuration addHintForHost:@"a b" port:443];
    CHECK(![FulmarURLProtocol startWithConfiguration:configuration error:&error]);
    CHECK([error.localizedDescription containsString:@"a b"]);
    CHECK(![FulmarURLProtocol setPolicy:@"{" error:&error] &&
          [error.localizedDescription hasPrefix:@"bad policy"]);
    NSMutableURLRequest *request = requestTo("TEST_EDGE", @"/echo");
    [request setValue:@"a\r\nb: c" forHTTPHeaderField:@"X-Test"];
    CHECK(
        [load(request, NSURLErrorBadURL)->error.localizedDescription containsString:@"line break"]);
}

int main(void) {
    @autoreleasepool {
        [NSURLProtocol registerClass:[FulmarURLProtocol class]];
        restart(FulmarModeHTTP3Only);
        const char *servers[] = {"TEST_EDGE", "TEST_CADDY"};
        for (int i = 0; i < 2; i++) {
            printf("with %s:\n", servers[i]);
            RUN(an_image_loads_over_http3(servers[i]));
            RUN(gzip_is_decoded(servers[i]));
            RUN(bodies_are_sent_and_follow_a_307(servers[i]));
        }
        RUN(a_redirect_to_another_origin_drops_secrets());
        RUN(a_redirect_is_followed_by_a_cancellation_and_nothing_else());
        RUN(cookies_go_to_the_shared_storage());
        RUN(a_cached_response_is_used_or_revalidated());
        RUN(freshness_follows_the_headers());
        RUN(a_challenge_reaches_the_app());
        RUN(silence_times_out_and_suspension_does_not());
        RUN(a_busy_app_holds_the_server_back_across_a_change_of_network());
        RUN(a_cancelled_load_falls_silent());
        RUN(bad_input_gets_an_error());
        RUN(some_requests_stay_with_the_system_and_the_app_hears_why());
        RUN(trust_is_the_systems_and_then_the_pins());
        RUN(a_connection_that_may_pin_is_returned_unsent());
        RUN(pinned_domains_match_by_whole_labels());
        RUN(the_systems_response_reveals_http3());
        RUN(the_system_takes_over_when_udp_is_blocked());
        RUN(the_system_fetches_the_rest_when_udp_dies());
        RUN(the_system_is_given_the_local_proxy_for_a_relayed_host());
    }
}
