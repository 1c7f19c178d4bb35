#import "FulmarEngine.h"
#import "FulmarHandoverLoad.h"
#import "FulmarMessages.h"
#import "FulmarPlatform.h"

// All under the lock.
static NSRecursiveLock *lock;
static FulmarEngine *current;
static fulmar_network network;
static NSString *networkIdentity;
static BOOL lowDataMode, cellularConstrained, dataSaver, disabled;

// Each hook's user data is the configuration, retained.
static void releaseConfiguration(void *configuration) {
    @autoreleasepool {
        [(id)configuration release];
    }
}

static const char *verify(void *user, const char *host, const fulmar_span *spans, size_t count) {
    @autoreleasepool {
        FulmarConfiguration *configuration = user;
        NSMutableArray *chain = [NSMutableArray array];
        for (size_t i = 0; i < count; i++)
            [chain addObject:[NSData dataWithBytes:spans[i].data length:spans[i].size]];
        return FulmarPlatformJudge(chain, @(host), configuration);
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

// A load needs a run loop, which the client's thread lacks.
static void measure(void *user, fulmar_handover *handover) {
    @autoreleasepool {
        [FulmarHandoverLoad
            performSelectorOnMainThread:@selector(measure:)
                             withObject:@[ [NSValue valueWithPointer:handover], (id)user ]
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

@synthesize client = _client, configuration = _configuration;

+ (void)initialize {
    if (self != [FulmarEngine class]) return;
    lock = [NSRecursiveLock new];
    FulmarPlatformWatchNetwork();
}

+ (FulmarEngine *)current {
    [lock lock];
    if (!current) [self startWithConfiguration:[[FulmarConfiguration new] autorelease] error:NULL];
    FulmarEngine *engine = [[current retain] autorelease];
    [lock unlock];
    return engine;
}

+ (BOOL)startWithConfiguration:(FulmarConfiguration *)configuration error:(NSError **)error {
    [lock lock];
    FulmarEngine *engine = [[FulmarEngine alloc] initWithConfiguration:configuration error:error];
    if (engine) {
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

+ (void)setDataSaver:(BOOL)on {
    [lock lock];
    dataSaver = on;
    if (current) fulmar_client_set_data_saver(current.client, dataSaver || lowDataMode);
    [lock unlock];
}

+ (void)setCellularConstrained:(BOOL)on {
    [lock lock];
    cellularConstrained = on;
    if (current) fulmar_client_set_metered_data_saver(current.client, on);
    [lock unlock];
}

+ (void)networkChanged:(fulmar_network)kind
              identity:(NSString *)identity
           constrained:(BOOL)constrained {
    [lock lock];
    [networkIdentity autorelease];
    network = kind;
    networkIdentity = [identity copy];
    lowDataMode = constrained;
    [self setDataSaver:dataSaver];
    [self renewSockets];
    [lock unlock];
}

+ (void)renewSockets {
    [lock lock];
    if (current)
        fulmar_client_network_changed(current.client, network, networkIdentity.UTF8String ?: "");
    [lock unlock];
}

- (instancetype)initWithConfiguration:(FulmarConfiguration *)configuration error:(NSError **)error {
    if (!(self = [super init])) return nil;
    FulmarConfiguration *own = _configuration = [configuration copy] ?: [FulmarConfiguration new];
    fulmar_options *options = fulmar_options_new();
    fulmar_options_set_verifier(options, verify, [own retain], releaseConfiguration);
    fulmar_options_use_host_stack(options, measure, [own retain], releaseConfiguration);
    fulmar_options_on_warning(options, warn, NULL, NULL);
    fulmar_options_set_network(options, network, networkIdentity.UTF8String ?: "");
    if ([own.delegate respondsToSelector:@selector(fulmarDidRecord:)])
        fulmar_options_on_record(options, record, [own retain], releaseConfiguration);
    fulmar_error code = [own applyToOptions:options] ?: fulmar_client_new(options, &_client);
    if (code && error) *error = FulmarError(NSURLErrorUnknown, @(fulmar_last_error()), nil);
    fulmar_options_free(options);
    if (code) {
        [self release];
        return nil;
    }
    fulmar_client_set_enabled(_client, !disabled);
    fulmar_client_set_metered_data_saver(_client, cellularConstrained);
    fulmar_client_set_data_saver(_client, dataSaver || lowDataMode);
    return self;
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
    [_configuration release];
    [_localProxy release];
    [super dealloc];
}

@end
