// GNUstep's own protocol for https is the system's stack. It shows no certificates, so a session's
// first load from an origin shakes hands once more, to raise the challenges that Apple's would. A
// client certificate is asked for, and never sent.

#import "FulmarPlatform.h"

#import <objc/runtime.h>

NSURLSession *lastSystemSession;

id objc_getAssociatedObject(id session, const void *key) {
    return ((NSURLSession *)session)->_associated;
}

void objc_setAssociatedObject(id session, const void *key, id value, int policy) {
    ((NSURLSession *)session)->_associated = [value retain];
}

@interface StandInSpace : NSURLProtectionSpace {
@public
    id trust;
}
@end

@implementation StandInSpace
- (SecTrustRef)serverTrust {
    return (SecTrustRef)trust;
}
- (id)copyWithZone:(NSZone *)zone {
    return [self retain];
}
// GNUstep's knows only a few methods.
- (NSString *)authenticationMethod {
    return trust ? NSURLAuthenticationMethodServerTrust
                 : NSURLAuthenticationMethodClientCertificate;
}
@end

@implementation NSURLCredential (Trust)
+ (NSURLCredential *)credentialForTrust:(SecTrustRef)trust {
    return [self credentialWithUser:@"trust" password:@"" persistence:0];
}
@end

#define SETTING(type, name, setter, unwrap, wrap)                                                  \
    -(type)name {                                                                                  \
        return [[_values objectForKey:@ #name] unwrap];                                            \
    }                                                                                              \
    -(void)setter : (type)value {                                                                  \
        [_values setValue:wrap forKey:@ #name];                                                    \
    }
#define OBJECT(type, name, setter) SETTING(type, name, setter, self, value)
#define NUMBER(type, name, setter) SETTING(type, name, setter, intValue, @(value))

@implementation NSURLSessionConfiguration

// clang-format off
OBJECT(NSString *, identifier, setIdentifier)
OBJECT(NSArray *, protocolClasses, setProtocolClasses)
OBJECT(NSArray *, proxyConfigurations, setProxyConfigurations)
OBJECT(NSDictionary *, HTTPAdditionalHeaders, setHTTPAdditionalHeaders)
OBJECT(NSDictionary *, connectionProxyDictionary, setConnectionProxyDictionary)
OBJECT(NSHTTPCookieStorage *, HTTPCookieStorage, setHTTPCookieStorage)
OBJECT(id, URLCache, setURLCache)
OBJECT(id, URLCredentialStorage, setURLCredentialStorage)
NUMBER(BOOL, HTTPShouldSetCookies, setHTTPShouldSetCookies)
NUMBER(BOOL, waitsForConnectivity, setWaitsForConnectivity)
NUMBER(BOOL, allowsCellularAccess, setAllowsCellularAccess)
NUMBER(int, TLSMinimumSupportedProtocolVersion, setTLSMinimumSupportedProtocolVersion)
NUMBER(int, TLSMaximumSupportedProtocolVersion, setTLSMaximumSupportedProtocolVersion)
NUMBER(int, multipathServiceType, setMultipathServiceType)
NUMBER(NSURLRequestCachePolicy, requestCachePolicy, setRequestCachePolicy)
NUMBER(NSHTTPCookieAcceptPolicy, HTTPCookieAcceptPolicy, setHTTPCookieAcceptPolicy)
SETTING(NSTimeInterval, timeoutIntervalForRequest, setTimeoutIntervalForRequest, doubleValue, @(value))
// clang-format on

+ (NSURLSessionConfiguration *)ephemeralSessionConfiguration {
    NSURLSessionConfiguration *settings = [[self new] autorelease];
    settings->_values = [NSMutableDictionary new];
    settings.HTTPShouldSetCookies = settings.allowsCellularAccess = YES;
    settings.TLSMaximumSupportedProtocolVersion = 0x0304;
    settings.timeoutIntervalForRequest = 60;
    return settings;
}

+ (NSURLSessionConfiguration *)defaultSessionConfiguration {
    NSURLSessionConfiguration *settings = self.ephemeralSessionConfiguration;
    settings.HTTPCookieStorage = NSHTTPCookieStorage.sharedHTTPCookieStorage;
    return settings;
}

- (id)copyWithZone:(NSZone *)zone {
    NSURLSessionConfiguration *copy = [NSURLSessionConfiguration new];
    copy->_values = [_values mutableCopy];
    return copy;
}

@end

@implementation NSURLSession

@synthesize configuration = _configuration, delegateQueue = _delegateQueue, delegate = _delegate;

+ (NSURLSession *)sessionWithConfiguration:(NSURLSessionConfiguration *)configuration {
    return [self sessionWithConfiguration:configuration delegate:nil delegateQueue:nil];
}

+ (NSURLSession *)sessionWithConfiguration:(NSURLSessionConfiguration *)configuration
                                  delegate:(id)delegate
                             delegateQueue:(NSOperationQueue *)queue {
    NSURLSession *session = [[self new] autorelease];
    session->_configuration = [configuration copy];
    session->_delegate = [delegate retain];
    session->_delegateQueue = [NSOperationQueue new];
    session->_delegateQueue.maxConcurrentOperationCount = 1;
    session->_connected = [NSMutableSet new];
    return session;
}

- (void)dealloc {
    [_associated release];
    [super dealloc];
}

- (NSURLSessionDataTask *)dataTaskWithRequest:(NSURLRequest *)request {
    NSAssert(!_invalidated, @"the session was invalidated");
    NSURLSessionDataTask *task = [[NSURLSessionDataTask new] autorelease];
    task->_session = [self retain];
    task.currentRequest = request;
    return task;
}

- (void)finishTasksAndInvalidate {
    _invalidated = YES;
}

@end

// GNUstep's protocols have no task. Here a task is its protocol's client.
@implementation NSURLProtocol (StandInTask)

+ (void)load {
    method_exchangeImplementations(class_getInstanceMethod(self, @selector(task)),
                                   class_getInstanceMethod(self, @selector(exchangedTask)));
}

- (id)exchangedTask {
    return [self.client isKindOfClass:[NSURLSessionTask class]] ? self.client : nil;
}

@end

@implementation NSURLSessionTask

@synthesize currentRequest = _currentRequest, response = _response, delegate = _delegate;

- (void)dealloc {
    [_session release];
    [super dealloc];
}

- (NSURLSession *)session {
    return _session;
}

- (NSUInteger)taskIdentifier {
    return _ofConnection ? 0 : 1;
}

- (NSURLSessionTaskState)state {
    return _ended ? NSURLSessionTaskStateCompleted : NSURLSessionTaskStateRunning;
}

- (id)delegateFor:(SEL)method {
    if ([_delegate respondsToSelector:method]) return _delegate;
    return [_session.delegate respondsToSelector:method] ? _session.delegate : nil;
}

- (void)later:(SEL)method with:(id)object {
    NSMutableArray *modes = [NSMutableArray arrayWithObject:NSDefaultRunLoopMode];
    // A synchronous NSURLConnection's.
    [modes addObject:@"NSURLConnectionReplyMode"];
    [self performSelector:method onThread:_thread withObject:object waitUntilDone:NO modes:modes];
}

- (void)resume {
    if (_thread) return;
    _thread = NSThread.currentThread;
    [[self retain] later:@selector(begin) with:nil];
}

- (void)suspend {
}

- (void)cancel {
    [self end:[NSError errorWithDomain:NSURLErrorDomain code:NSURLErrorCancelled userInfo:nil]];
}

- (void)stopProtocol {
    NSURLProtocol *protocol = [_protocol autorelease];
    _protocol = nil;
    [protocol stopLoading];
}

- (void)end:(NSError *)error {
    if (_ended) return;
    _ended = YES;
    [self stopProtocol];
    [[self delegateFor:@selector(URLSession:task:didCompleteWithError:)] URLSession:_session
                                                                               task:self
                                                               didCompleteWithError:error];
    [_delegate autorelease];
    _delegate = nil;
    [self autorelease];
}

- (void)begin {
    if (_ended) return;
    for (Class kind in _session.configuration.protocolClasses) {
        if (![kind canInitWithTask:self]) continue;
        _protocol = [[kind alloc] initWithRequest:_currentRequest
                                   cachedResponse:nil
                                           client:(id)self];
        return [_protocol startLoading];
    }
    [lastSystemSession autorelease];
    lastSystemSession = [_session retain];
    BOOL wantsCertificate = NO;
    id trust = [_session->_connected containsObject:_currentRequest.URL.port]
                   ? nil
                   : StandInHandshake(_currentRequest.URL, &wantsCertificate);
    if (!trust) return [self loadBySystem];
    [self challenge:trust
               then:wantsCertificate ? @selector(wantCertificate) : @selector(loadBySystem)];
}

- (void)wantCertificate {
    [self challenge:nil then:@selector(loadBySystem)];
}

- (void)challenge:(id)trust then:(SEL)next {
    NSURL *url = _currentRequest.URL;
    StandInSpace *space = [[StandInSpace alloc] initWithHost:url.host
                                                        port:url.port.integerValue
                                                    protocol:@"https"
                                                       realm:nil
                                        authenticationMethod:nil];
    space->trust = [trust retain];
    id challenge = [[NSURLAuthenticationChallenge alloc] initWithProtectionSpace:space
                                                              proposedCredential:nil
                                                            previousFailureCount:0
                                                                 failureResponse:nil
                                                                           error:nil
                                                                          sender:nil];
    [self ask:challenge
        handler:^(NSURLSessionAuthChallengeDisposition how, NSURLCredential *credential) {
            BOOL cancels = how == NSURLSessionAuthChallengeCancelAuthenticationChallenge;
            // Without anchors of its own, GNUstep's roots decide.
            if (how == NSURLSessionAuthChallengePerformDefaultHandling && [trust count] > 2)
                cancels = !FulmarPlatformVerify(trust, nil);
            [self later:cancels ? @selector(cancel) : next with:nil];
        }];
}

- (void)ask:(NSURLAuthenticationChallenge *)challenge handler:(ChallengeHandler)handler {
    id ofSession = [self delegateFor:@selector(URLSession:didReceiveChallenge:completionHandler:)];
    id ofTask = [self delegateFor:@selector(URLSession:
                                                  task:didReceiveChallenge:completionHandler:)];
    if (ofSession)
        [ofSession URLSession:_session didReceiveChallenge:challenge completionHandler:handler];
    else if (ofTask)
        [ofTask URLSession:_session
                           task:self
            didReceiveChallenge:challenge
              completionHandler:handler];
    else handler(NSURLSessionAuthChallengePerformDefaultHandling, nil);
}

- (void)loadBySystem {
    if (_ended) return;
    [_session->_connected addObject:_currentRequest.URL.port];
    NSMutableURLRequest *request = [[_currentRequest mutableCopy] autorelease];
    NSInputStream *stream = [[request.HTTPBodyStream retain] autorelease];
    // GNUstep's own upload of a stream never ends.
    if (stream) {
        NSMutableData *body = [NSMutableData data];
        uint8_t piece[4096];
        [stream open];
        for (NSInteger count; (count = [stream read:piece maxLength:sizeof piece]) > 0;)
            [body appendBytes:piece length:count];
        request.HTTPBodyStream = nil;
        request.HTTPBody = body;
    }
    _bySystem = YES;
    _protocol = [[NSClassFromString(@"_NSHTTPSURLProtocol") alloc] initWithRequest:request
                                                                    cachedResponse:nil
                                                                            client:(id)self];
    [_protocol startLoading];
}

- (void)URLProtocol:(id)protocol
    wasRedirectedToRequest:(NSURLRequest *)request
          redirectResponse:(NSHTTPURLResponse *)response {
    if (protocol != _protocol) return;
    void (^decide)(NSURLRequest *) = ^(NSURLRequest *chosen) {
        if (chosen) {
            self.currentRequest = chosen;
            [self stopProtocol];
            [self later:@selector(begin) with:nil];
        } else if (_bySystem) {
            [self URLProtocol:protocol didReceiveResponse:response cacheStoragePolicy:0];
            [self end:nil];
        }
    };
    id delegate = [self delegateFor:@selector
                        (URLSession:task:willPerformHTTPRedirection:newRequest:completionHandler:)];
    if (!delegate) return decide(request);
    [delegate URLSession:_session
                              task:self
        willPerformHTTPRedirection:response
                        newRequest:request
                 completionHandler:decide];
}

- (void)URLProtocol:(id)protocol
    didReceiveAuthenticationChallenge:(NSURLAuthenticationChallenge *)challenge {
    NSMutableArray *answered = [NSMutableArray array];
    [self ask:challenge
        handler:^(NSURLSessionAuthChallengeDisposition how, NSURLCredential *credential) {
            if (credential)
                [challenge.sender useCredential:credential forAuthenticationChallenge:challenge];
            else [challenge.sender continueWithoutCredentialForAuthenticationChallenge:challenge];
            [answered addObject:challenge];
        }];
    // GNUstep's protocol takes no later answer.
    while (_bySystem && !answered.count)
        [NSRunLoop.currentRunLoop runUntilDate:[NSDate dateWithTimeIntervalSinceNow:0.001]];
}

- (void)URLProtocol:(id)protocol
    didReceiveResponse:(NSURLResponse *)response
    cacheStoragePolicy:(NSURLCacheStoragePolicy)policy {
    if (protocol != _protocol) return;
    self.response = response;
    [[self delegateFor:@selector(URLSession:dataTask:didReceiveResponse:completionHandler:)]
                URLSession:_session
                  dataTask:(id)self
        didReceiveResponse:response
         completionHandler:^(NSURLSessionResponseDisposition how) {
             if (how != NSURLSessionResponseAllow) [self cancel];
         }];
}

- (void)URLProtocol:(id)protocol didLoadData:(NSData *)data {
    if (protocol != _protocol) return;
    [[self delegateFor:@selector(URLSession:dataTask:didReceiveData:)] URLSession:_session
                                                                         dataTask:(id)self
                                                                   didReceiveData:data];
}

- (void)URLProtocol:(id)protocol didFailWithError:(NSError *)error {
    if (protocol == _protocol) [self end:error];
}

- (void)URLProtocolDidFinishLoading:(id)protocol {
    if (protocol == _protocol) [self end:nil];
}

@end

@implementation NSURLSessionDataTask
@end

@implementation NSURLSessionDownloadTask
@end
