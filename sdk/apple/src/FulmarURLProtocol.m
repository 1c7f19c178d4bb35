#import "FulmarBypass.h"
#import "FulmarConfiguration.h"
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

static BOOL takes(NSURLRequest *request, NSURLSessionTask *task) {
    if (!FulmarEngine.isEnabled) return !bypasses(FulmarEngine.running, request, @"disabled");
    FulmarEngine *engine = FulmarEngine.current;
    if (!engine) return NO;
    FulmarConfiguration *configuration = engine.configuration;
    NSString *reason = FulmarBypassOfRequest(request, configuration);
    if (task) reason = reason ?: FulmarBypassOfTask(task, request.URL.host, configuration);
    // The hook for pins sees only what is taken, and the network can bring these reasons about.
    if (!configuration.hasPins) reason = reason ?: FulmarBypassOfHTTP3(request, task);
    return !bypasses(engine, request, reason);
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
    return takes(request, nil);
}

// A session asks this in place of the above.
+ (BOOL)canInitWithTask:(NSURLSessionTask *)task {
    NSURLRequest *request = task.currentRequest;
    return request && takes(request, task);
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
    if (bypasses(engine, self.request, reason)) return [task returnToSystem];
    reason = FulmarBypassOfHTTP3(self.request, self.task);
    [task startAllowingHTTP3:!bypasses(engine, self.request, reason)];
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
    NSMutableArray *classes = [NSMutableArray arrayWithArray:configuration.protocolClasses ?: @[]];
    if (configuration.identifier || [classes containsObject:self]) return;
    // Before the system's protocols, and after the app's, which may pin or sign its requests.
    NSUInteger place = 0;
    while (place < classes.count &&
           ![NSStringFromClass([classes objectAtIndex:place]) hasPrefix:@"_NS"])
        place++;
    [classes insertObject:self atIndex:place];
    configuration.protocolClasses = classes;
}

@end
