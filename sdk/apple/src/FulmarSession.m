#import "FulmarSession.h"
#import "FulmarPlatform.h"

#import <objc/runtime.h>

// Nothing tells a request that was given this timeout from one that was given none.
static const NSTimeInterval defaultTimeout = 60;

// All under the lock.
static NSLock *lock;
static FulmarSession *forConnections;
static unsigned long serials;

BOOL FulmarTaskFetches(NSURLSessionTask *task) {
    // Behind an NSURLConnection is a task numbered 0, whose session knows nothing of its delegate.
    return task.taskIdentifier && ([task isKindOfClass:[NSURLSessionDataTask class]] ||
                                   [task isKindOfClass:[NSURLSessionDownloadTask class]]);
}

NSURLSession *FulmarSessionOfTask(NSURLSessionTask *task) {
    // No documented call leads from a task to its session, so this one may be gone some day.
    SEL getter = NSSelectorFromString(@"session");
    BOOL visible = FulmarTaskFetches(task) && [task respondsToSelector:getter];
    id session = visible ? [task performSelector:getter] : nil;
    return [session isKindOfClass:[NSURLSession class]] ? session : nil;
}

@implementation FulmarSession

@synthesize settings = _settings, queue = _queue, serial = _serial;

+ (void)initialize {
    if (self != [FulmarSession class]) return;
    lock = [NSLock new];
}

+ (FulmarSession *)sessionFor:(NSURLSession *)session {
    [lock lock];
    FulmarSession *ours = session ? objc_getAssociatedObject(session, &lock) : forConnections;
    if (!ours) {
        ours = [[[self alloc] initWithSettings:session.configuration] autorelease];
        if (session) objc_setAssociatedObject(session, &lock, ours, OBJC_ASSOCIATION_RETAIN);
        else forConnections = [ours retain];
    }
    [[ours retain] autorelease];
    [lock unlock];
    return ours;
}

- (instancetype)initWithSettings:(NSURLSessionConfiguration *)settings {
    if (!(self = [super init])) return nil;
    _settings = [settings ?: NSURLSessionConfiguration.defaultSessionConfiguration copy];
    _queue = [NSOperationQueue new];
    _queue.maxConcurrentOperationCount = 1;
    _serial = ++serials;
    _lock = [NSLock new];
    _twins = [NSMutableDictionary new];
    return self;
}

- (void)dealloc {
    [self retireTwins];
    [_twins release];
    [_configuration release];
    [_lock release];
    [_queue release];
    [_settings release];
    [super dealloc];
}

- (NSURLRequest *)completedRequest:(NSURLRequest *)request {
    NSMutableURLRequest *completed = [[request mutableCopy] autorelease];
    if (request.timeoutInterval == defaultTimeout)
        completed.timeoutInterval = _settings.timeoutIntervalForRequest;
    if (request.cachePolicy == NSURLRequestUseProtocolCachePolicy)
        completed.cachePolicy = _settings.requestCachePolicy;
    return completed;
}

- (void)retireTwins {
    [_twins.allValues makeObjectsPerformSelector:@selector(finishTasksAndInvalidate)];
    [_twins removeAllObjects];
}

- (NSURLSession *)twinThrough:(FulmarLocalProxy *)proxy {
    NSURLSessionConfiguration *settings = [[_settings copy] autorelease];
    settings.protocolClasses =
        NSURLSessionConfiguration.ephemeralSessionConfiguration.protocolClasses;
    settings.URLCache = nil;
    settings.HTTPCookieStorage = nil;
    if (proxy) FulmarPlatformUseProxy(settings, proxy);
    return [NSURLSession sessionWithConfiguration:settings];
}

- (NSURLSessionDataTask *)taskWithRequest:(NSURLRequest *)request
                            configuration:(FulmarConfiguration *)configuration
                                    proxy:(FulmarLocalProxy *)proxy {
    [_lock lock];
    // Their connections were judged by other roots and pins.
    if (configuration != _configuration) {
        [self retireTwins];
        [_configuration autorelease];
        _configuration = [configuration retain];
    }
    NSString *way = proxy.secret ?: @"";
    if (![_twins objectForKey:way]) [_twins setObject:[self twinThrough:proxy] forKey:way];
    NSURLSessionDataTask *task = [[_twins objectForKey:way] dataTaskWithRequest:request];
    [_lock unlock];
    return task;
}

@end
