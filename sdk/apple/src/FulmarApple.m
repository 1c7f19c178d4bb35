// The only file that needs Apple's SDK: trust, path changes, proxies and NSURLSession.

#import "FulmarEngine.h"
#import "FulmarMessages.h"
#import "FulmarPlatform.h"

#import <CFNetwork/CFNetwork.h>
#import <Network/Network.h>
#import <Security/Security.h>

static NSArray *certificatesOf(NSArray *chain) {
    NSMutableArray *certificates = [NSMutableArray array];
    for (NSData *der in chain) {
        SecCertificateRef certificate = SecCertificateCreateWithData(NULL, (CFDataRef)der);
        if (!certificate) return nil;
        [certificates addObject:CFBridgingRelease(certificate)];
    }
    return certificates;
}

// The pins see the path that was verified, and not whatever else the server sent.
static const char *judge(SecTrustRef trust, NSString *host, FulmarConfiguration *configuration) {
    if (configuration.extraRoots.count) {
        SecTrustSetAnchorCertificates(trust, (CFArrayRef)certificatesOf(configuration.extraRoots));
        SecTrustSetAnchorCertificatesOnly(trust, false);
    }
    if (!SecTrustEvaluateWithError(trust, NULL)) return "the system does not trust it";
    NSMutableArray *path = [NSMutableArray array];
    for (id certificate in (NSArray *)CFBridgingRelease(SecTrustCopyCertificateChain(trust)))
        [path addObject:CFBridgingRelease(SecCertificateCopyData((SecCertificateRef)certificate))];
    return [configuration pinsAllowChain:path host:host] ? NULL : "the app's pins refuse it";
}

const char *FulmarPlatformJudge(NSArray *chain, NSString *host,
                                FulmarConfiguration *configuration) {
    NSArray *certificates = certificatesOf(chain);
    id policy = CFBridgingRelease(SecPolicyCreateSSL(true, (CFStringRef)host));
    SecTrustRef trust = NULL;
    if (!certificates ||
        SecTrustCreateWithCertificates((CFArrayRef)certificates, (CFTypeRef)policy, &trust))
        return "the system can't read it";
    // A fetch would hold up every connection. A chain that needs one is left to the system's stack.
    SecTrustSetNetworkFetchAllowed(trust, false);
    const char *reason = judge(trust, host, configuration);
    CFRelease(trust);
    return reason;
}

BOOL FulmarPlatformReserves(NSURLRequest *request) {
    if (!request.allowsCellularAccess || !request.allowsExpensiveNetworkAccess ||
        !request.allowsConstrainedNetworkAccess)
        return YES;
    id settings = CFBridgingRelease(CFNetworkCopySystemProxySettings());
    if (!settings) return NO;
    NSArray *proxies = CFBridgingRelease(
        CFNetworkCopyProxiesForURL((CFURLRef)request.URL, (CFDictionaryRef)settings));
    id type = [proxies.firstObject objectForKey:(id)kCFProxyTypeKey];
    return type && ![type isEqual:(id)kCFProxyTypeNone];
}

BOOL FulmarPlatformConnectionsCanPin(void) { return YES; }

static fulmar_network kindOf(nw_path_t path) {
    if (nw_path_uses_interface_type(path, nw_interface_type_other)) return FULMAR_NETWORK_VPN;
    if (nw_path_uses_interface_type(path, nw_interface_type_wifi)) return FULMAR_NETWORK_WIFI;
    if (nw_path_uses_interface_type(path, nw_interface_type_wired)) return FULMAR_NETWORK_ETHERNET;
    BOOL cellular = nw_path_uses_interface_type(path, nw_interface_type_cellular);
    return cellular ? FULMAR_NETWORK_CELLULAR : FULMAR_NETWORK_UNKNOWN;
}

void FulmarPlatformWatchNetwork(void) {
    nw_path_monitor_t monitor = nw_path_monitor_create();
    nw_path_monitor_set_queue(monitor,
                              dispatch_queue_create("dev.fulmar.path", DISPATCH_QUEUE_SERIAL));
    nw_path_monitor_set_update_handler(monitor, ^(nw_path_t path) {
        if (nw_path_get_status(path) != nw_path_status_satisfied) return;
        @autoreleasepool {
            NSMutableString *gateways = [NSMutableString string];
            nw_path_enumerate_gateways(path, ^bool(nw_endpoint_t gateway) {
                char *address = nw_endpoint_copy_address_string(gateway);
                [gateways appendFormat:@"%s ", address ?: ""];
                free(address);
                return true;
            });
            [FulmarEngine networkChanged:kindOf(path)
                                identity:gateways
                             constrained:nw_path_is_constrained(path)];
        }
    });
    nw_path_monitor_start(monitor);
    // Low Data Mode is set for each interface.
    nw_path_monitor_t cellular = nw_path_monitor_create_with_type(nw_interface_type_cellular);
    nw_path_monitor_set_queue(cellular,
                              dispatch_queue_create("dev.fulmar.cellular", DISPATCH_QUEUE_SERIAL));
    nw_path_monitor_set_update_handler(cellular, ^(nw_path_t path) {
        [FulmarEngine setCellularConstrained:nw_path_is_constrained(path)];
    });
    nw_path_monitor_start(cellular);
    // By name, so that UIKit need not be linked.
    [NSNotificationCenter.defaultCenter
        addObserverForName:@"UIApplicationWillEnterForegroundNotification"
                    object:nil
                     queue:nil
                usingBlock:^(NSNotification *note) {
                    [FulmarEngine renewSockets];
                }];
}

typedef void (^Answer)(NSURLSessionAuthChallengeDisposition, NSURLCredential *);

@interface FulmarSessionLoad
    : FulmarLoad <NSURLSessionDataDelegate, NSURLAuthenticationChallengeSender>
@property(strong) NSURLSessionDataTask *task;
@property(strong) FulmarConfiguration *configuration;
@property(copy) Answer answer;
@end

@implementation FulmarSessionLoad

- (void)dealloc {
    [_task release];
    [_configuration release];
    [_answer release];
    [super dealloc];
}

- (void)start {
    self.task.delegate = self;
    [self.task resume];
}

- (void)cancel {
    [super cancel];
    [self answer:NSURLSessionAuthChallengeCancelAuthenticationChallenge with:nil];
    [self.task cancel];
    self.task = nil;
}

- (void)setPaused:(BOOL)paused {
    if (paused) [self.task suspend];
    else [self.task resume];
}

- (void)URLSession:(NSURLSession *)session
                          task:(NSURLSessionTask *)task
    willPerformHTTPRedirection:(NSHTTPURLResponse *)response
                    newRequest:(NSURLRequest *)request
             completionHandler:(void (^)(NSURLRequest *))handler {
    handler(nil);
}

- (void)URLSession:(NSURLSession *)session
              dataTask:(NSURLSessionDataTask *)task
    didReceiveResponse:(NSURLResponse *)response
     completionHandler:(void (^)(NSURLSessionResponseDisposition))handler {
    [self post:@selector(deliverResponse:) with:response];
    handler(NSURLSessionResponseAllow);
}

- (void)URLSession:(NSURLSession *)session
          dataTask:(NSURLSessionDataTask *)task
    didReceiveData:(NSData *)data {
    [self postBytes:data.bytes length:data.length];
}

- (void)URLSession:(NSURLSession *)session
                    task:(NSURLSessionTask *)task
    didCompleteWithError:(NSError *)error {
    [self post:@selector(deliverEnd:) with:error];
}

- (void)URLSession:(NSURLSession *)session
                   task:(NSURLSessionTask *)task
    didReceiveChallenge:(NSURLAuthenticationChallenge *)challenge
      completionHandler:(Answer)answer {
    NSURLProtectionSpace *space = challenge.protectionSpace;
    if (![space.authenticationMethod isEqual:NSURLAuthenticationMethodServerTrust]) {
        self.answer = answer;
        id ours = [[NSURLAuthenticationChallenge alloc] initWithAuthenticationChallenge:challenge
                                                                                 sender:self];
        return [self post:@selector(deliverChallenge:) with:[ours autorelease]];
    }
    const char *reason = judge(space.serverTrust, space.host, self.configuration);
    if (!reason)
        return answer(NSURLSessionAuthChallengeUseCredential,
                      [NSURLCredential credentialForTrust:space.serverTrust]);
    [self post:@selector(deliverEnd:)
          with:FulmarError(NSURLErrorServerCertificateUntrusted, @(reason),
                           task.originalRequest.URL)];
    answer(NSURLSessionAuthChallengeCancelAuthenticationChallenge, nil);
}

- (void)answer:(NSURLSessionAuthChallengeDisposition)disposition
          with:(NSURLCredential *)credential {
    Answer answer;
    @synchronized(self) {
        answer = self.answer;
        self.answer = nil;
    }
    if (answer) answer(disposition, credential);
}

- (void)useCredential:(NSURLCredential *)credential
    forAuthenticationChallenge:(NSURLAuthenticationChallenge *)challenge {
    [self answer:NSURLSessionAuthChallengeUseCredential with:credential];
}

- (void)continueWithoutCredentialForAuthenticationChallenge:
    (NSURLAuthenticationChallenge *)challenge {
    [self answer:NSURLSessionAuthChallengeUseCredential with:nil];
}

- (void)cancelAuthenticationChallenge:(NSURLAuthenticationChallenge *)challenge {
    [self answer:NSURLSessionAuthChallengeCancelAuthenticationChallenge with:nil];
}

- (void)performDefaultHandlingForAuthenticationChallenge:(NSURLAuthenticationChallenge *)challenge {
    [self answer:NSURLSessionAuthChallengePerformDefaultHandling with:nil];
}

- (void)rejectProtectionSpaceAndContinueWithChallenge:(NSURLAuthenticationChallenge *)challenge {
    [self answer:NSURLSessionAuthChallengeRejectProtectionSpace with:nil];
}

@end

static NSURLSession *bareSession(FulmarLocalProxy *proxy) {
    NSURLSessionConfiguration *bare = NSURLSessionConfiguration.ephemeralSessionConfiguration;
    bare.URLCache = nil;
    bare.HTTPCookieStorage = nil;
    bare.URLCredentialStorage = nil;
#if __has_include(<Network/proxy_config.h>)
    if (@available(iOS 17, macOS 14, *)) {
        if (proxy) {
            const char *port = @(proxy.port).stringValue.UTF8String;
            nw_endpoint_t address = nw_endpoint_create_host("127.0.0.1", port);
            nw_proxy_config_t way = nw_proxy_config_create_http_connect(address, NULL);
            nw_proxy_config_set_username_and_password(way, "any", proxy.secret.UTF8String);
            // A suspended app loses its listening socket.
            nw_proxy_config_set_failover_allowed(way, true);
            bare.proxyConfigurations = @[ way ];
            nw_release(way);
            nw_release(address);
        }
    }
#endif
    return [NSURLSession sessionWithConfiguration:bare];
}

// There is one for the direct way, and one for each proxy that there has been.
static NSURLSession *sessionThrough(FulmarLocalProxy *proxy) {
    static NSMutableDictionary *sessions;
    @synchronized([FulmarSessionLoad class]) {
        NSString *key = proxy.secret ?: @"";
        sessions = sessions ?: [NSMutableDictionary new];
        if (![sessions objectForKey:key]) [sessions setObject:bareSession(proxy) forKey:key];
        return [sessions objectForKey:key];
    }
}

FulmarLoad *FulmarPlatformLoad(NSURLRequest *request, FulmarConfiguration *configuration,
                               FulmarLocalProxy *proxy, id<FulmarLoadDelegate> delegate) {
    FulmarSessionLoad *load = [[[FulmarSessionLoad alloc] initWithDelegate:delegate] autorelease];
    load.configuration = configuration;
    load.task = [sessionThrough(proxy) dataTaskWithRequest:request];
    return load;
}

@implementation FulmarURLProtocol (Session)

+ (void)installInSessionConfiguration:(NSURLSessionConfiguration *)configuration {
    if (configuration.identifier || configuration.connectionProxyDictionary.count ||
        !configuration.allowsCellularAccess || !configuration.allowsExpensiveNetworkAccess ||
        !configuration.allowsConstrainedNetworkAccess)
        return;
    // From iOS 17 and macOS 14.
    if ([configuration respondsToSelector:NSSelectorFromString(@"proxyConfigurations")] &&
        [[configuration valueForKey:@"proxyConfigurations"] count])
        return;
    Class ours = [self classWithCookieStorage:configuration.HTTPShouldSetCookies
                                                  ? configuration.HTTPCookieStorage
                                                  : nil];
    configuration.protocolClasses =
        [@[ ours ] arrayByAddingObjectsFromArray:configuration.protocolClasses ?: @[]];
}

@end
