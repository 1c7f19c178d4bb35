#import "FulmarBypass.h"
#import "FulmarMessages.h"
#import "FulmarNetwork.h"
#import "FulmarTask.h"

// Returns whether there is a reason.
static BOOL bypasses(FulmarEngine *engine, NSURLRequest *request, NSString *reason) {
    id<FulmarDelegate> delegate = engine.configuration.delegate;
    if (reason && [delegate respondsToSelector:@selector(fulmarDidBypassRequest:reason:)])
        [delegate fulmarDidBypassRequest:request reason:reason];
    return reason != nil;
}

@implementation FulmarURLProtocol

+ (BOOL)startWithConfiguration:(FulmarConfiguration *)configuration error:(NSError **)error {
    return [FulmarEngine startWithConfiguration:configuration error:error];
}

+ (void)setEnabled:(BOOL)enabled {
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
    [FulmarNetwork.shared setDataSaver:on];
}

+ (BOOL)setPolicy:(NSString *)json error:(NSError **)error {
    if (fulmar_client_set_policy(FulmarEngine.current.client, json.UTF8String) == FULMAR_OK)
        return YES;
    if (error) *error = FulmarError(NSURLErrorUnknown, @(fulmar_last_error()), nil);
    return NO;
}

+ (void)setHandles:(BOOL)handles request:(NSMutableURLRequest *)request {
    FulmarSetHandles(handles, request);
}

+ (BOOL)canInitWithRequest:(NSURLRequest *)request {
    if (!FulmarEngine.isEnabled) return !bypasses(FulmarEngine.running, request, @"disabled");
    FulmarEngine *engine = FulmarEngine.current;
    return engine &&
           !bypasses(engine, request, FulmarBypassOfRequest(request, engine.configuration));
}

// A session asks this in place of the above.
+ (BOOL)canInitWithTask:(NSURLSessionTask *)task {
    NSURLRequest *request = task.currentRequest;
    if (!request || ![self canInitWithRequest:request]) return NO;
    FulmarEngine *engine = FulmarEngine.current;
    return !bypasses(engine, request,
                     FulmarTaskFetches(task)
                         ? FulmarBypassOfTask(task, request.URL.host, engine.configuration)
                         : @"unsupported");
}

+ (NSURLRequest *)canonicalRequestForRequest:(NSURLRequest *)request {
    return request;
}

- (void)startLoading {
    FulmarEngine *engine = FulmarEngine.current;
    FulmarTask *task = [[[FulmarTask alloc] initWithProtocol:self engine:engine] autorelease];
    _fulmarTask = [task retain];
    // Asked again, since a task may get its delegate after it was offered, or not be offered.
    NSString *reason = FulmarBypassOfTask(self.task, self.request.URL.host, engine.configuration);
    if (bypasses(engine, self.request, reason)) [task returnToSystem];
    else [task start];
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

@implementation FulmarURLProtocol (Session)

+ (void)installInSessionConfiguration:(NSURLSessionConfiguration *)configuration {
    NSArray *others = configuration.protocolClasses ?: @[];
    if (!configuration.identifier && ![others containsObject:self])
        configuration.protocolClasses = [@[ self ] arrayByAddingObjectsFromArray:others];
}

@end
