#import "FulmarConfiguration.h"
#import "FulmarPlatform.h"

@implementation FulmarConfiguration

@synthesize stateDirectory = _stateDirectory, initialPolicy = _initialPolicy;
@synthesize extraRoots = _extraRoots, delegate = _delegate, handlesUploads = _handlesUploads;

- (instancetype)init {
    if (!(self = [super init])) return nil;
    _origins = [NSMutableArray new];
    _skippedHosts = [NSMutableSet new];
    _extraRoots = [NSArray new];
    NSString *folder =
        NSSearchPathForDirectoriesInDomains(NSCachesDirectory, NSUserDomainMask, YES).firstObject;
    // On a Mac, apps outside the sandbox share that folder.
    folder = [folder stringByAppendingPathComponent:NSBundle.mainBundle.bundleIdentifier ?: @""];
    if (folder)
        self.stateDirectory =
            [NSURL fileURLWithPath:[folder stringByAppendingPathComponent:@"Fulmar"]];
    return self;
}

- (void)dealloc {
    [_origins release];
    [_skippedHosts release];
    [_relay release];
    [_relayHosts release];
    [_relayToken release];
    [_meteredInterface release];
    [_stateDirectory release];
    [_initialPolicy release];
    [_extraRoots release];
    [_delegate release];
    [super dealloc];
}

- (id)copyWithZone:(NSZone *)zone {
    FulmarConfiguration *copy = [[FulmarConfiguration allocWithZone:zone] init];
    [copy->_origins setArray:_origins];
    [copy->_skippedHosts setSet:_skippedHosts];
    if (_relay) [copy setRelay:_relay hosts:_relayHosts token:_relayToken];
    if (_meteredInterface)
        [copy setMultipath:_multipath budget:_meteredBudget interface:_meteredInterface];
    copy.stateDirectory = _stateDirectory;
    copy.initialPolicy = _initialPolicy;
    copy.extraRoots = _extraRoots;
    copy.delegate = _delegate;
    copy.handlesUploads = _handlesUploads;
    return copy;
}

- (void)addHintForHost:(NSString *)host port:(uint16_t)port {
    [self setMode:FulmarModeHTTP3 forHost:host port:port];
}

- (void)setMode:(FulmarMode)mode forHost:(NSString *)host port:(uint16_t)port {
    [_origins addObject:@[ [[host copy] autorelease] ?: @"", @(port), @(mode) ]];
}

- (void)setRelay:(NSURL *)url hosts:(NSArray *)hosts token:(NSString *)token {
    [_relay autorelease];
    [_relayHosts autorelease];
    [_relayToken autorelease];
    _relay = [url copy];
    _relayHosts = [[NSArray alloc] initWithArray:hosts ?: @[] copyItems:YES];
    _relayToken = [token copy];
}

- (void)setMultipath:(FulmarMultipath)mode budget:(uint64_t)budget interface:(NSString *)name {
    [_meteredInterface autorelease];
    _meteredInterface = [name ?: @"pdp_ip0" copy];
    _multipath = mode;
    _meteredBudget = budget;
}

- (void)skipDelegateTrustForHost:(NSString *)host {
    [_skippedHosts addObject:host.lowercaseString ?: @""];
}

@end

@implementation FulmarConfiguration (Internal)

_Static_assert((int)FulmarModeSystem == FULMAR_MODE_TCP_ONLY, "the two lists of modes agree");

- (fulmar_error)applyToOptions:(fulmar_options *)options {
    fulmar_error error = FULMAR_OK;
    for (NSArray *origin in _origins) {
        error = error
                    ?: fulmar_options_set_origin_mode(options, [origin.firstObject UTF8String],
                                                      [[origin objectAtIndex:1] unsignedShortValue],
                                                      (fulmar_mode)[origin.lastObject intValue]);
    }
    NSMutableData *hosts = [NSMutableData data];
    for (NSString *host in _relayHosts) {
        const char *text = host.UTF8String;
        [hosts appendBytes:&text length:sizeof text];
    }
    if (_relay)
        error =
            error
                ?: fulmar_options_set_relay(options, _relay.absoluteString.UTF8String, hosts.bytes,
                                            _relayHosts.count, _relayToken.UTF8String);
    if (_meteredInterface)
        error = error
                    ?: fulmar_options_set_multipath(options, (fulmar_multipath)_multipath,
                                                    _meteredInterface.UTF8String, _meteredBudget);
    if (_stateDirectory)
        error = error ?: fulmar_options_set_state_dir(options, _stateDirectory.path.UTF8String);
    if (_initialPolicy)
        error = error ?: fulmar_options_set_policy(options, _initialPolicy.UTF8String);
    return error;
}

- (BOOL)skipsDelegatesForHost:(NSString *)host {
    return host && [_skippedHosts containsObject:host.lowercaseString];
}

- (BOOL)hasPins {
    return [_delegate respondsToSelector:@selector(fulmarShouldTrustCertificates:forHost:)];
}

// The hook sees the path that was verified, and not whatever else the server sent.
- (const char *)objectionToTrust:(id)trust host:(NSString *)host {
    NSArray *path = trust ? FulmarPlatformVerify(trust, _extraRoots) : nil;
    if (!path) return "the system does not trust it";
    BOOL refused = self.hasPins && ![_delegate fulmarShouldTrustCertificates:path forHost:host];
    return refused ? "the app's pins refuse it" : NULL;
}

@end
