// self-test EDGE BLOCKED ROOT.der: tries Fulmar under NSURLSession, and prints what passed. The
// URLs are those of sdk/c/tests/servers.py: an edge, and a server that UDP doesn't reach. A
// relative path is in the app's bundle. scripts/try-apple runs it on a simulator or an iPhone.

#import <Fulmar/Fulmar.h>
#import <unistd.h>
#if TARGET_OS_IPHONE
#import <UIKit/UIKit.h>
#endif

#pragma clang diagnostic ignored "-Wdeprecated-declarations"

static NSURL *edge, *blocked;
static NSData *root;
static _Atomic BOOL overHTTP3;
static int failures;

@interface Watcher : NSObject <FulmarDelegate>
@end

@implementation Watcher
// A request's record comes before its end does.
- (void)fulmarDidRecord:(NSDictionary *)record {
    overHTTP3 = [[record objectForKey:@"protocol"] isEqual:@"h3"];
}
- (void)fulmarDidBypassRequest:(NSURLRequest *)request reason:(NSString *)reason {
    printf("        left to the system: %s\n", reason.UTF8String);
}
@end

// A session's delegate. Like Alamofire's, it answers challenges and decides on redirects.
@interface Judge : NSObject <NSURLSessionDataDelegate> {
@public
    BOOL refuses, declines;
    _Atomic int certificatesSeen;
}
@end

@implementation Judge
- (void)URLSession:(NSURLSession *)session
                   task:(NSURLSessionTask *)task
    didReceiveChallenge:(NSURLAuthenticationChallenge *)challenge
      completionHandler:(void (^)(NSURLSessionAuthChallengeDisposition, NSURLCredential *))answer {
    if (challenge.protectionSpace.serverTrust) certificatesSeen++;
    answer(refuses ? NSURLSessionAuthChallengeCancelAuthenticationChallenge
                   : NSURLSessionAuthChallengePerformDefaultHandling,
           nil);
}
- (void)URLSession:(NSURLSession *)session
                          task:(NSURLSessionTask *)task
    willPerformHTTPRedirection:(NSHTTPURLResponse *)response
                    newRequest:(NSURLRequest *)request
             completionHandler:(void (^)(NSURLRequest *))answer {
    answer(declines ? nil : request);
}
@end

// A task's delegate.
@interface Result : NSObject <NSURLSessionDataDelegate> {
@public
    NSInteger status;
    NSUInteger size;
    BOOL garbled;
    NSError *error;
    _Atomic BOOL ended;
}
@end

@implementation Result
- (void)URLSession:(NSURLSession *)session
          dataTask:(NSURLSessionDataTask *)task
    didReceiveData:(NSData *)data {
    const uint8_t *bytes = data.bytes;
    for (NSUInteger i = 0; i < data.length; i++) garbled |= bytes[i] != size++ % 251;
}
- (void)URLSession:(NSURLSession *)session
                    task:(NSURLSessionTask *)task
    didCompleteWithError:(NSError *)failure {
    status = ((NSHTTPURLResponse *)task.response).statusCode;
    error = [failure retain];
    ended = YES;
}
- (BOOL)isWhole {
    if (error) printf("        %s\n", error.description.UTF8String);
    return !error && status == 200 && size == 300000 && !garbled;
}
@end

static void restart(FulmarMode mode) {
    FulmarConfiguration *settings = [[FulmarConfiguration new] autorelease];
    for (NSURL *url in @[ edge, blocked ])
        [settings setMode:mode forHost:url.host port:url.port.unsignedShortValue ?: 443];
    settings.stateDirectory = nil;
    settings.extraRoots = @[ root ];
    settings.delegate = [[Watcher new] autorelease];
    NSError *error = nil;
    if ([FulmarURLProtocol startWithConfiguration:settings error:&error]) return;
    printf("Fulmar did not start: %s\n", error.localizedDescription.UTF8String);
    exit(1);
}

static Result *fetch(Judge *judge, NSURL *server, NSString *path) {
    NSURLSessionConfiguration *settings = NSURLSessionConfiguration.defaultSessionConfiguration;
    settings.URLCache = nil;
    if (judge)
        settings.HTTPAdditionalHeaders =
            @{@"Accept-Encoding" : @"br;q=1.0, gzip;q=0.9, deflate;q=0.8"};
    [FulmarURLProtocol installInSessionConfiguration:settings];
    NSURLSession *session = [NSURLSession sessionWithConfiguration:settings
                                                          delegate:judge
                                                     delegateQueue:nil];
    NSURL *url = [NSURL URLWithString:[server.absoluteString stringByAppendingString:path]];
    NSURLSessionTask *task = [session dataTaskWithRequest:[NSURLRequest requestWithURL:url]];
    Result *result = [[Result new] autorelease];
    overHTTP3 = NO;
    task.delegate = result;
    [task resume];
    while (!result->ended) {
        [NSRunLoop.currentRunLoop runUntilDate:[NSDate dateWithTimeIntervalSinceNow:0.005]];
        usleep(1000);
    }
    [session finishTasksAndInvalidate];
    return result;
}

static BOOL connectionGetsHTTP3(NSURL *url) {
    NSURLResponse *response = nil;
    NSError *error = nil;
    overHTTP3 = NO;
    [NSURLProtocol registerClass:[FulmarURLProtocol class]];
    [NSURLConnection sendSynchronousRequest:[NSURLRequest requestWithURL:url]
                          returningResponse:&response
                                      error:&error];
    [NSURLProtocol unregisterClass:[FulmarURLProtocol class]];
    return overHTTP3;
}

static void report(const char *what, BOOL passed) {
    printf("%s  %s\n", passed ? "passed" : "FAILED", what);
    failures += !passed;
}

static int run(void) {
    NSString *file = @"/bytes/300000", *redirect = @"/redirect/302?to=/bytes/300000";
    Judge *easy = [Judge new], *strict = [Judge new];
    strict->refuses = YES;

    // An iPhone first asks its owner whether the app may use the local network.
    restart(FulmarModeDiscover);
    BOOL reached = fetch(nil, edge, file).isWhole;
    for (int tries = 0; !reached && tries < 15; tries++) {
        sleep(2);
        reached = fetch(nil, edge, file).isWhole;
    }
    report("the first request is handed back to the system", reached && !overHTTP3);
    // TCP may win a race.
    for (int tries = 0; reached && !overHTTP3 && tries < 50; tries++) fetch(nil, edge, file);
    report("Alt-Svc leads to HTTP/3", overHTTP3);

    restart(FulmarModeHTTP3Only);
    report("a default session gets HTTP/3", fetch(nil, edge, file).isWhole && overHTTP3);
    report("gzip is decoded", fetch(nil, edge, @"/gzip/300000").isWhole);
    report("a session like Alamofire's gets HTTP/3", fetch(easy, edge, file).isWhole && overHTTP3);
    report("its delegate is shown the certificate", easy->certificatesSeen > 0);
    Result *refused = fetch(strict, edge, file);
    report("a delegate that refuses it gets nothing", refused->error && !refused->status);
    report("a redirect is followed", fetch(easy, edge, redirect).isWhole && overHTTP3);
    easy->declines = YES;
    report("a declined redirect is the response", fetch(easy, edge, redirect)->status == 302);
    report("an NSURLConnection, which may pin, stays with the system",
           !connectionGetsHTTP3([NSURL URLWithString:file relativeToURL:edge].absoluteURL));

    restart(FulmarModeHTTP3);
    report("with UDP blocked, the system takes over",
           fetch(easy, blocked, file).isWhole && !overHTTP3);
    refused = fetch(strict, blocked, file);
    report("there too, a delegate that refuses gets nothing", refused->error && !refused->status);

    puts(failures ? "some FAILED" : "all passed");
    return failures != 0;
}

int main(int argc, char **argv) {
    @autoreleasepool {
        setvbuf(stdout, NULL, _IOLBF, 0);
        if (argc == 4) {
            NSString *path = @(argv[3]);
            if (!path.isAbsolutePath)
                path = [NSBundle.mainBundle.bundlePath stringByAppendingPathComponent:path];
            edge = [NSURL URLWithString:@(argv[1])];
            blocked = [NSURL URLWithString:@(argv[2])];
            root = [NSData dataWithContentsOfFile:path];
        }
        if (!edge.host || !blocked.host || !root) {
            fprintf(stderr, "usage: self-test EDGE BLOCKED ROOT.der\n");
            return 2;
        }
#if TARGET_OS_IPHONE
        // The system ends an app whose main thread doesn't answer.
        [NSThread detachNewThreadWithBlock:^{
            exit(run());
        }];
        return UIApplicationMain(argc, argv, nil, nil);
#else
        return run();
#endif
    }
}
