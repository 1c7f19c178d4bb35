#import "FulmarEngine.h"
#import "FulmarConfiguration.h"
#import "FulmarHandoverLoad.h"
#import "FulmarMessages.h"
#import "FulmarNetwork.h"

// All under the lock.
static NSRecursiveLock *lock;
static FulmarEngine *current;
static BOOL disabled;

// Each hook's user data is an object, retained.
static void releaseObject(void *object) {
    @autoreleasepool {
        [(id)object release];
    }
}

static const char *verify(void *gate, const char *host, const fulmar_span *spans, size_t count) {
    @autoreleasepool {
        NSMutableArray *chain = [NSMutableArray array];
        for (size_t i = 0; i < count; i++)
            [chain addObject:[NSData dataWithBytes:spans[i].data length:spans[i].size]];
        return [(FulmarGate *)gate objectionToChain:chain host:@(host)];
    }
}

static void record(void *user, const char *line) {
    @autoreleasepool {
        NSData *json = [NSData dataWithBytes:line length:strlen(line)];
        id fields = [NSJSONSerialization JSONObjectWithData:json options:0 error:NULL];
        if (fields) [((FulmarConfiguration *)user).delegate fulmarDidRecord:fields];
    }
}

static void warn(void *user, const char *line) {
    @autoreleasepool {
        NSLog(@"Fulmar: %@", @(line));
    }
}

// It repeats a request that is under way, in that request's session. A load needs a run loop, which
// the client's thread lacks.
void FulmarMeasure(void *gate, fulmar_handover *handover) {
    @autoreleasepool {
        NSURL *url = [NSURL URLWithString:@(fulmar_handover_resend(handover)->url)];
        FulmarCaller *caller = [(FulmarGate *)gate callerOfURL:url];
        if (!caller) return (void)fulmar_handover_end(handover, FULMAR_ERROR_CANCELLED);
        [FulmarEngine performSelectorOnMainThread:@selector(measure:)
                                       withObject:@[ [NSValue valueWithPointer:handover], caller ]
                                    waitUntilDone:NO];
    }
}

@implementation FulmarLocalProxy

@synthesize port = _port, secret = _secret;

- (instancetype)initWithFields:(fulmar_local_proxy)fields {
    if (!(self = [super init])) return nil;
    _port = fields.port;
    _secret = [@(fields.secret) copy];
    return self;
}

- (void)dealloc {
    [_secret release];
    [super dealloc];
}

@end

@implementation FulmarEngine

@synthesize client = _client, configuration = _configuration, gate = _gate;

+ (void)initialize {
    if (self != [FulmarEngine class]) return;
    lock = [NSRecursiveLock new];
}

+ (FulmarEngine *)current {
    [lock lock];
    if (!current) [self startWithConfiguration:[[FulmarConfiguration new] autorelease] error:NULL];
    [lock unlock];
    return self.running;
}

+ (FulmarEngine *)running {
    [lock lock];
    FulmarEngine *engine = [[current retain] autorelease];
    [lock unlock];
    return engine;
}

+ (BOOL)startWithConfiguration:(FulmarConfiguration *)configuration error:(NSError **)error {
    [lock lock];
    FulmarEngine *engine = [[FulmarEngine alloc] initWithConfiguration:configuration error:error];
    if (engine) {
        [FulmarNetwork.shared follow:engine.client];
        [current autorelease];
        current = engine;
    }
    [lock unlock];
    return engine != nil;
}

+ (void)setEnabled:(BOOL)on {
    [lock lock];
    disabled = !on;
    if (current) fulmar_client_set_enabled(current.client, on);
    [lock unlock];
}

+ (BOOL)isEnabled {
    [lock lock];
    BOOL enabled = !disabled;
    [lock unlock];
    return enabled;
}

+ (void)measure:(NSArray *)arguments {
    fulmar_handover *handover = [arguments.firstObject pointerValue];
    FulmarCaller *caller = arguments.lastObject;
    [[[[FulmarHandoverLoad alloc] initWithHandover:handover
                                           request:caller.request
                                            caller:caller
                                             proxy:[self.current proxyFor:handover]
                                          delegate:nil] autorelease] startUnowned];
}

- (instancetype)initWithConfiguration:(FulmarConfiguration *)configuration error:(NSError **)error {
    if (!(self = [super init])) return nil;
    FulmarConfiguration *own = _configuration = [configuration copy] ?: [FulmarConfiguration new];
    _gate = [[FulmarGate alloc] initWithConfiguration:own];
    fulmar_options *options = fulmar_options_new();
    fulmar_options_set_blocking_verifier(options, verify, [_gate retain], releaseObject);
    fulmar_options_use_host_stack(options, FulmarMeasure, [_gate retain], releaseObject);
    fulmar_options_on_warning(options, warn, NULL, NULL);
    if ([own.delegate respondsToSelector:@selector(fulmarDidRecord:)])
        fulmar_options_on_record(options, record, [own retain], releaseObject);
    fulmar_error code = [own applyToOptions:options] ?: fulmar_client_new(options, &_client);
    if (code && error) *error = FulmarError(NSURLErrorUnknown, @(fulmar_last_error()), nil);
    fulmar_options_free(options);
    if (code) {
        [self release];
        return nil;
    }
    fulmar_client_set_enabled(_client, !disabled);
    return self;
}

- (FulmarLocalProxy *)proxyFor:(fulmar_handover *)handover {
    return strcmp(fulmar_handover_resend(handover)->why, "relay") ? nil : self.localProxy;
}

- (FulmarLocalProxy *)localProxy {
    fulmar_local_proxy fields;
    [lock lock];
    if (!_localProxy && fulmar_client_local_proxy(_client, &fields) == FULMAR_OK)
        _localProxy = [[FulmarLocalProxy alloc] initWithFields:fields];
    FulmarLocalProxy *proxy = [[_localProxy retain] autorelease];
    [lock unlock];
    return proxy;
}

- (void)dealloc {
    fulmar_client_free(_client);
    [_gate release];
    [_configuration release];
    [_localProxy release];
    [super dealloc];
}

@end
