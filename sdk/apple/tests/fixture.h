// What protocol.m and sessions.m share. They run under servers.py.

#import "FulmarMessages.h"
#import "FulmarNetwork.h"
#import "check.h"

#define SAME(a, ...) checkSame(__FILE__, __LINE__, #a, a, __VA_ARGS__)

static inline void checkSame(const char *file, int line, const char *what, id found, id wanted) {
    if (![found isEqual:wanted])
        check_failed(file, line, what, [found description].UTF8String ?: "nil");
}

static inline void spin(NSTimeInterval seconds) {
    @autoreleasepool {
        [NSRunLoop.currentRunLoop runUntilDate:[NSDate dateWithTimeIntervalSinceNow:seconds]];
    }
}

@interface Watcher : NSObject <FulmarDelegate> {
@public
    NSLock *lock;
    NSMutableArray *records, *bypasses;
    NSArray *chain;
    BOOL refuses, lacksHook;
    _Atomic int handshakes;
    // It is called once, in the next handshake.
    void (*interruption)(void);
}
@end

@implementation Watcher
- (void)add:(id)item to:(NSMutableArray *)list {
    [lock lock];
    [list addObject:item];
    [lock unlock];
}
- (NSArray *)snapshotOf:(NSArray *)list {
    [lock lock];
    NSArray *copy = [NSArray arrayWithArray:list];
    [lock unlock];
    return copy;
}
- (NSArray *)records {
    return [self snapshotOf:records];
}
- (NSArray *)bypasses {
    return [self snapshotOf:bypasses];
}
- (BOOL)respondsToSelector:(SEL)method {
    BOOL hook = sel_isEqual(method, @selector(fulmarShouldTrustCertificates:forHost:));
    return hook ? !lacksHook : [super respondsToSelector:method];
}
- (void)fulmarDidRecord:(NSDictionary *)record {
    [self add:record to:records];
}
- (void)fulmarDidBypassRequest:(NSURLRequest *)request reason:(NSString *)reason {
    [self add:reason to:bypasses];
}
- (BOOL)fulmarShouldTrustCertificates:(NSArray *)certificates forHost:(NSString *)host {
    chain = [certificates retain];
    if (!handshakes++ && interruption) interruption();
    return !refuses;
}
@end

static Watcher *watcher;

// A request's record comes before its end does, unless it was cancelled.
static inline NSDictionary *lastRecord(void) {
    while (!watcher.records.count) spin(0.005);
    return watcher.records.lastObject;
}

static inline NSMutableURLRequest *requestTo(const char *server, NSString *path) {
    return [NSMutableURLRequest
        requestWithURL:[NSURL URLWithString:[@(setting(server)) stringByAppendingString:path]]];
}

static inline FulmarConfiguration *watched(FulmarMode mode) {
    watcher = [Watcher new];
    watcher->lock = [NSLock new];
    watcher->records = [NSMutableArray new];
    watcher->bypasses = [NSMutableArray new];
    FulmarConfiguration *configuration = [[FulmarConfiguration new] autorelease];
    configuration.stateDirectory = nil;
    configuration.delegate = watcher;
    configuration.extraRoots = @[ [NSData dataWithContentsOfFile:@(setting("TEST_CA_DER"))] ];
    const char *servers[] = {"TEST_EDGE", "TEST_CADDY", "TEST_BLOCKED", "TEST_DYING"};
    for (int i = 0; i < 4; i++)
        [configuration setMode:mode
                       forHost:@"127.0.0.1"
                          port:requestTo(servers[i], @"/").URL.port.unsignedShortValue];
    return configuration;
}

static inline void start(FulmarConfiguration *configuration) {
    CHECK([FulmarURLProtocol startWithConfiguration:configuration error:NULL]);
}

static inline void findPath(fulmar_network kind, NSString *gateway) {
    [FulmarNetwork.shared pathFound:kind interface:@"lo" gateways:@[ gateway ] constrained:NO];
}

static inline void enterForeground(void) {
    [NSNotificationCenter.defaultCenter
        postNotificationName:@"UIApplicationWillEnterForegroundNotification"
                      object:nil];
}
