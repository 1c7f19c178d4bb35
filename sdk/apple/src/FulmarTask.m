#import "FulmarTask.h"
#import "FulmarBypass.h"
#import "FulmarCaching.h"
#import "FulmarCoreLoad.h"
#import "FulmarHandoverLoad.h"
#import "FulmarMessages.h"
#import "FulmarSystemLoad.h"

static BOOL isSameOrigin(NSURL *a, NSURL *b) {
    return [a.scheme.lowercaseString isEqual:b.scheme.lowercaseString] &&
           [a.host.lowercaseString isEqual:b.host.lowercaseString] &&
           [a.port ?: @443 isEqual:b.port ?: @443];
}

static BOOL systemCanAnswer(NSHTTPURLResponse *response) {
    if (response.statusCode != 401) return NO;
    for (NSString *member in FulmarHeaderList(
             FulmarHeader(response.allHeaderFields, @"WWW-Authenticate"))) {
        NSString *scheme = [member componentsSeparatedByString:@" "].firstObject;
        if ([@[ @"basic", @"digest", @"ntlm", @"negotiate" ] containsObject:scheme]) return YES;
    }
    return NO;
}

// The client may stop the protocol in any call. That clears _protocol, and silences what follows.
@implementation FulmarTask

- (instancetype)initWithProtocol:(NSURLProtocol *)protocol engine:(FulmarEngine *)engine {
    if (!(self = [super init])) return nil;
    _protocol = protocol;
    _engine = [engine retain];
    _session = [[FulmarSession sessionFor:FulmarSessionOfTask(protocol.task)] retain];
    _original = [[_session completedRequest:protocol.request] retain];
    _outgoing = [_original mutableCopy];
    return self;
}

- (void)dealloc {
    [_held release];
    [_load release];
    [_caller release];
    [_refreshed release];
    [_stale release];
    [_outgoing release];
    [_original release];
    [_cookies release];
    [_session release];
    [_engine release];
    [super dealloc];
}

- (void)startAllowingHTTP3:(BOOL)allowed {
    NSCachedURLResponse *cached =
        FulmarCacheApplies(_protocol.cachedResponse, _original) ? _protocol.cachedResponse : nil;
    NSHTTPURLResponse *stored = (NSHTTPURLResponse *)cached.response;
    if (cached && FulmarCacheSatisfies(stored, _original))
        return [self finishWithResponse:stored
                                   data:cached.data
                                storage:NSURLCacheStorageNotAllowed];
    if (_original.cachePolicy == NSURLRequestReturnCacheDataDontLoad)
        return [self loadDidEndWithError:FulmarError(NSURLErrorResourceUnavailable,
                                                     @"It is not in the cache.", _original.URL)];
    if (cached && FulmarCacheAddValidators(stored, _outgoing)) _stale = [cached retain];

    NSURLSessionConfiguration *settings = _session.settings;
    FulmarAddDefaultHeaders(_outgoing, settings.HTTPAdditionalHeaders);
    if (settings.HTTPShouldSetCookies && _original.HTTPShouldHandleCookies)
        _cookies = [settings.HTTPCookieStorage retain];
    NSArray *cookies = [_cookies cookiesForURL:_original.URL];
    if (cookies.count && ![_outgoing valueForHTTPHeaderField:@"Cookie"])
        [_outgoing setValue:FulmarHeader([NSHTTPCookie requestHeaderFieldsWithCookies:cookies],
                                         @"Cookie")
            forHTTPHeaderField:@"Cookie"];
    _outgoing.HTTPShouldHandleCookies = NO;
    _outgoing.cachePolicy = NSURLRequestReloadIgnoringLocalCacheData;
    _caller = [[FulmarCaller alloc] initWithTask:_protocol.task
                                         request:_outgoing
                                   configuration:_engine.configuration];
    if (!allowed) return [self runInTwin];
    [self run:[[[FulmarCoreLoad alloc] initWithRequest:_outgoing
                                                caller:_caller
                                                engine:_engine
                                              delegate:self] autorelease]];
}

// A protocol that has been chosen can return its request only as a redirect to the same URL.
- (void)returnToSystem {
    NSURL *url = _original.URL;
    FulmarSetHandles(NO, _outgoing);
    [self follow:@[ FulmarResponse(url, 307, @{@"Location" : url.absoluteString}), _outgoing ]];
}

- (void)stop {
    _protocol = nil;
    [_load cancel];
}

- (void)run:(FulmarLoad *)load {
    [[_load autorelease] cancel];
    _load = [load retain];
    [load start];
}

- (void)runInTwin {
    [self run:[[[FulmarSystemLoad alloc] initWithRequest:_outgoing
                                                  caller:_caller
                                                   proxy:nil
                                                delegate:self] autorelease]];
}

- (void)loadDidHandOver:(fulmar_handover *)handover {
    [self run:[[[FulmarHandoverLoad alloc] initWithHandover:handover
                                                    request:_outgoing
                                                     caller:_caller
                                                      proxy:[_engine proxyFor:handover]
                                                   delegate:self] autorelease]];
}

- (void)loadDidReceiveResponse:(NSHTTPURLResponse *)response {
    if (_cookies && _session.settings.HTTPCookieAcceptPolicy != NSHTTPCookieAcceptPolicyNever &&
        FulmarHeader(response.allHeaderFields, @"Set-Cookie")) {
        NSArray *cookies = [NSHTTPCookie cookiesWithResponseHeaderFields:response.allHeaderFields
                                                                  forURL:_original.URL];
        [_cookies setCookies:cookies
                      forURL:_original.URL
             mainDocumentURL:_original.mainDocumentURL];
    }
    if (_stale && response.statusCode == 304) {
        _refreshed = [FulmarCacheRefreshed((NSHTTPURLResponse *)_stale.response, response) retain];
        return;
    }
    if ([_load isKindOfClass:[FulmarCoreLoad class]] && systemCanAnswer(response) &&
        [self rewindBodyOf:_outgoing])
        return [self runInTwin];
    NSURLRequest *next = [self requestAfterRedirect:response];
    if (!next) return [self show:response];

    // The client never says that a redirect was declined, so the delegate is asked first.
    FulmarLoad *load = _load;
    void (^decide)(NSURLRequest *) = ^(NSURLRequest *chosen) {
        if (chosen) [load post:@selector(follow:) to:self with:@[ response, next ]];
        else [load post:@selector(decline:) to:self with:response];
    };
    if ([_caller askAboutRedirect:response request:next handler:decide])
        _held = [NSMutableArray new];
    else [self follow:@[ response, next ]];
}

- (void)show:(NSHTTPURLResponse *)response {
    [_protocol.client URLProtocol:_protocol
               didReceiveResponse:response
               cacheStoragePolicy:FulmarCacheStoragePolicy(response, _original)];
}

// In the order of Apple's CustomHTTPProtocol sample. A response or an end that followed the
// redirect could be taken for the next request's.
- (void)follow:(NSArray *)responseAndRequest {
    [_protocol.client URLProtocol:_protocol
           wasRedirectedToRequest:responseAndRequest.lastObject
                 redirectResponse:responseAndRequest.firstObject];
    [_load cancel];
    [_protocol.client URLProtocol:_protocol
                 didFailWithError:[NSError errorWithDomain:NSCocoaErrorDomain
                                                      code:NSUserCancelledError
                                                  userInfo:nil]];
}

- (void)decline:(NSHTTPURLResponse *)response {
    NSArray *events = [_held autorelease];
    _held = nil;
    [self show:response];
    for (id event in events) {
        if ([event isKindOfClass:[NSData class]]) [self loadDidReceiveData:event];
        else [self loadDidEndWithError:event == NSNull.null ? nil : event];
    }
}

- (void)loadDidReceiveData:(NSData *)data {
    if (_held) [_held addObject:data];
    else if (!_refreshed) [_protocol.client URLProtocol:_protocol didLoadData:data];
}

- (void)loadDidReceiveChallenge:(NSURLAuthenticationChallenge *)challenge {
    [_protocol.client URLProtocol:_protocol didReceiveAuthenticationChallenge:challenge];
}

- (void)loadDidEndWithError:(NSError *)error {
    if (_held) return [_held addObject:(id)error ?: NSNull.null];
    if (_refreshed)
        [self finishWithResponse:_refreshed
                            data:_stale.data
                         storage:FulmarCacheStoragePolicy(_refreshed, _original)];
    else if (error) [_protocol.client URLProtocol:_protocol didFailWithError:error];
    else [_protocol.client URLProtocolDidFinishLoading:_protocol];
}

- (void)finishWithResponse:(NSURLResponse *)response
                      data:(NSData *)data
                   storage:(NSURLCacheStoragePolicy)storage {
    [[data retain] autorelease];
    [_protocol.client URLProtocol:_protocol didReceiveResponse:response cacheStoragePolicy:storage];
    if (data.length) [_protocol.client URLProtocol:_protocol didLoadData:data];
    [_protocol.client URLProtocolDidFinishLoading:_protocol];
}

// Readies `request` to send the body again. Returns NO if a stream has been spent.
- (BOOL)rewindBodyOf:(NSMutableURLRequest *)request {
    if (!request.HTTPBodyStream) return YES;
    NSData *body = [_load isKindOfClass:[FulmarCoreLoad class]]
                       ? ((FulmarCoreLoad *)_load).streamedBody
                       : _outgoing.HTTPBody;
    if (!body) return NO;
    request.HTTPBodyStream = nil;
    request.HTTPBody = body;
    return YES;
}

// RFC 9110 §15.4. It is nil if the response is no redirect, or one that can't be followed.
- (NSURLRequest *)requestAfterRedirect:(NSHTTPURLResponse *)response {
    NSInteger status = response.statusCode;
    NSString *location = FulmarHeader(response.allHeaderFields, @"Location");
    if (!location || ![@[ @301, @302, @303, @307, @308 ] containsObject:@(status)]) return nil;
    NSMutableCharacterSet *legal =
        [[NSCharacterSet.URLQueryAllowedCharacterSet mutableCopy] autorelease];
    [legal addCharactersInString:@"%#[]:/?@&=+;,$"];
    NSURL *url =
        [NSURL URLWithString:[location stringByAddingPercentEncodingWithAllowedCharacters:legal]
               relativeToURL:_original.URL]
            .absoluteURL;
    if (!url || [url.scheme.lowercaseString isEqual:@"file"]) return nil;

    NSMutableURLRequest *next = [[_original mutableCopy] autorelease];
    NSMutableArray *dropped = [NSMutableArray array];
    next.URL = url;
    if (_cookies) [dropped addObject:@"Cookie"];
    if (!isSameOrigin(url, _original.URL))
        [dropped addObjectsFromArray:@[ @"Authorization", @"Cookie", @"Host" ]];
    if (status == 303 ? ![next.HTTPMethod isEqual:@"HEAD"]
                      : status < 303 && [next.HTTPMethod isEqual:@"POST"]) {
        next.HTTPMethod = @"GET";
        next.HTTPBodyStream = nil;
        next.HTTPBody = nil;
        [dropped addObjectsFromArray:@[ @"Content-Length", @"Content-Type", @"Content-Encoding" ]];
    }
    for (NSString *name in dropped) [next setValue:nil forHTTPHeaderField:name];
    return [self rewindBodyOf:next] ? next : nil;
}

@end
