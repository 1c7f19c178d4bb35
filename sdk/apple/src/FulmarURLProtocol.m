#import "FulmarMessages.h"
#import "FulmarPins.h"
#import "FulmarPlatform.h"
#import "FulmarTask.h"

#import <objc/runtime.h>
#import <stdatomic.h>

static NSString *const handlesKey = @"dev.fulmar.handles";
static atomic_bool disabled;

// The cookie storage of each subclass, or NSNull, by its name. Classes last for ever.
static NSMutableDictionary *storages;
static NSLock *storagesLock;

static BOOL isUpload(NSURLRequest *request) {
    // An upload task's body is not in its request.
    return request.HTTPBody || request.HTTPBodyStream ||
           [@[ @"POST", @"PUT", @"PATCH" ] containsObject:request.HTTPMethod ?: @""];
}

// The system decodes whatever coding comes, and Fulmar only gzip.
static BOOL asksForOtherCodings(NSURLRequest *request) {
    for (NSString *coding in FulmarHeaderList([request valueForHTTPHeaderField:@"Accept-Encoding"]))
        if (![coding hasPrefix:@"gzip"] && ![coding hasPrefix:@"identity"]) return YES;
    return NO;
}

@implementation FulmarURLProtocol

+ (void)initialize {
    if (self != [FulmarURLProtocol class]) return;
    storages = [NSMutableDictionary new];
    storagesLock = [NSLock new];
}

+ (BOOL)startWithConfiguration:(FulmarConfiguration *)configuration error:(NSError **)error {
    return [FulmarEngine startWithConfiguration:configuration error:error];
}

+ (void)setEnabled:(BOOL)enabled {
    disabled = !enabled;
    // The local proxy's users don't pass through here.
    [FulmarEngine setEnabled:enabled];
}

+ (FulmarLocalProxy *)localProxy {
    return FulmarEngine.current.localProxy;
}

+ (uint64_t)meteredBytes {
    uint64_t bytes = 0;
    fulmar_client_metered_bytes(FulmarEngine.current.client, &bytes);
    return bytes;
}

+ (void)setDataSaver:(BOOL)on {
    [FulmarEngine setDataSaver:on];
}

+ (BOOL)setPolicy:(NSString *)json error:(NSError **)error {
    if (fulmar_client_set_policy(FulmarEngine.current.client, json.UTF8String) == FULMAR_OK)
        return YES;
    if (error) *error = FulmarError(NSURLErrorUnknown, @(fulmar_last_error()), nil);
    return NO;
}

+ (void)setHandles:(BOOL)handles request:(NSMutableURLRequest *)request {
    [NSURLProtocol setProperty:@(handles) forKey:handlesKey inRequest:request];
}

+ (BOOL)canInitWithRequest:(NSURLRequest *)request {
    NSNumber *wish = [NSURLProtocol propertyForKey:handlesKey inRequest:request];
    NSURL *url = request.URL;
    if (disabled || (wish && !wish.boolValue) || ![url.scheme.lowercaseString isEqual:@"https"] ||
        !url.host.length || url.user || [request valueForHTTPHeaderField:@"Upgrade"] ||
        asksForOtherCodings(request))
        return NO;
    FulmarEngine *engine = FulmarEngine.current;
    if (!engine || (isUpload(request) && !wish && !engine.configuration.handlesUploads)) return NO;
    return !FulmarInfoPins(NSBundle.mainBundle.infoDictionary, url.host) &&
           !FulmarPlatformReserves(request);
}

// A session asks this in place of the above. Its classes are named, since GNUstep may lack them.
+ (BOOL)canInitWithTask:(NSURLSessionTask *)task {
    if (![(id)task isKindOfClass:NSClassFromString(@"NSURLSessionDataTask")] &&
        ![(id)task isKindOfClass:NSClassFromString(@"NSURLSessionDownloadTask")])
        return NO;
    NSURLRequest *request = [(id)task valueForKey:@"currentRequest"];
    return request && [self canInitWithRequest:request] &&
           !FulmarDelegateMayPin(task, request.URL.host, FulmarEngine.current.configuration);
}

+ (NSURLRequest *)canonicalRequestForRequest:(NSURLRequest *)request {
    return request;
}

// A protocol that has been chosen can return its request only as a redirect to the same URL.
- (void)returnToSystem {
    NSMutableURLRequest *request = [[self.request mutableCopy] autorelease];
    [FulmarURLProtocol setHandles:NO request:request];
    NSURL *url = request.URL;
    [[self retain] autorelease];
    [self.client URLProtocol:self
        wasRedirectedToRequest:request
              redirectResponse:FulmarResponse(url, 307, @{@"Location" : url.absoluteString})];
    [self.client URLProtocol:self
            didFailWithError:FulmarError(NSURLErrorCancelled,
                                         @"Only the system can ask the app about trust.", url)];
}

- (void)startLoading {
    // Asked again, since a task may get its delegate after it was offered, or not be offered.
    if (FulmarDelegateMayPin(self.task, self.request.URL.host, FulmarEngine.current.configuration))
        return [self returnToSystem];
    [storagesLock lock];
    id cookies = [storages objectForKey:NSStringFromClass([self class])];
    [storagesLock unlock];
    cookies = cookies == NSNull.null ? nil : cookies ?: NSHTTPCookieStorage.sharedHTTPCookieStorage;
    FulmarTask *task = [[[FulmarTask alloc] initWithProtocol:self cookies:cookies] autorelease];
    _fulmarTask = [task retain];
    [task start];
}

- (void)stopLoading {
    [(FulmarTask *)[_fulmarTask autorelease] stop];
    _fulmarTask = nil;
}

- (void)dealloc {
    [self stopLoading];
    [super dealloc];
}

@end

@implementation FulmarURLProtocol (Platform)

+ (Class)classWithCookieStorage:(NSHTTPCookieStorage *)storage {
    if (storage == NSHTTPCookieStorage.sharedHTTPCookieStorage) return [FulmarURLProtocol class];
    // The storage is kept for ever, so its address never names another.
    NSString *name =
        [NSString stringWithFormat:@"FulmarURLProtocol_%lx", (unsigned long)(uintptr_t)storage];
    [storagesLock lock];
    if (![storages objectForKey:name]) {
        objc_registerClassPair(
            objc_allocateClassPair([FulmarURLProtocol class], name.UTF8String, 0));
        [storages setObject:(id)storage ?: NSNull.null forKey:name];
    }
    [storagesLock unlock];
    return NSClassFromString(name);
}

@end
