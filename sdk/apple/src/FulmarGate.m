#import "FulmarGate.h"
#import "FulmarConfiguration.h"
#import "FulmarMessages.h"
#import "FulmarPlatform.h"

// Nothing tells when a chain's last connection has closed, so past this many all are given up.
static const NSUInteger maxChains = 256;
// An app may make a session for each request. Past this many, they are asked again.
static const NSUInteger maxAcceptors = 64;

@interface FulmarChain : NSObject {
@public
    NSString *host;
    NSArray *certificates;
    // The sessions, each with a port, that have accepted it since its latest handshake.
    NSMutableSet *acceptors;
    // Those that were accepted or are being judged.
    NSUInteger handshakes;
}
@end

@implementation FulmarChain

- (void)dealloc {
    [host release];
    [certificates release];
    [acceptors release];
    [super dealloc];
}

@end

static NSString *acceptorOf(FulmarCaller *caller) {
    return [NSString stringWithFormat:@"%lu %@", caller.session.serial, caller.request.URL.port];
}

static NSString *withoutFragment(NSURL *url) {
    return [url.absoluteString componentsSeparatedByString:@"#"].firstObject;
}

@implementation FulmarGate

- (instancetype)initWithConfiguration:(FulmarConfiguration *)configuration {
    if (!(self = [super init])) return nil;
    _configuration = [configuration retain];
    _lock = [NSRecursiveLock new];
    _chains = [NSMutableArray new];
    _callers = [NSMutableDictionary new];
    return self;
}

- (void)dealloc {
    [_callers release];
    [_chains release];
    [_lock release];
    [_configuration release];
    [super dealloc];
}

- (const char *)objectionToChain:(NSArray *)certificates host:(NSString *)name {
    const char *objection = [_configuration objectionToTrust:FulmarPlatformTrust(certificates, name)
                                                        host:name];
    if (objection) return objection;

    // From here on a request is either among `callers`, or finds the chain when it is admitted.
    NSString *host = FulmarHostKey(name);
    [_lock lock];
    FulmarChain *chain = [[[self chainOf:certificates host:host] retain] autorelease];
    chain->handshakes++;
    [chain->acceptors removeAllObjects];
    for (FulmarCaller *caller in [[[_callers objectForKey:host] copy] autorelease]) {
        if (![self mustAsk:caller about:chain] || [self ask:caller about:chain]) continue;
        // It may have left meanwhile.
        if (![[_callers objectForKey:host] containsObject:caller]) continue;
        if (!--chain->handshakes) [_chains removeObjectIdenticalTo:chain];
        objection = "a session's delegate refuses it";
        break;
    }
    [_lock unlock];
    return objection;
}

- (BOOL)admit:(FulmarCaller *)caller toClient:(fulmar_client *)client waiting:(BOOL)waits {
    NSString *host = FulmarHostKey(caller.request.URL.host);
    [_lock lock];
    BOOL evicts = _chains.count > maxChains;
    for (FulmarChain *chain; !evicts && (chain = [self chainToShow:caller host:host]);) {
        if (!waits || caller.hasEnded) {
            [_lock unlock];
            return NO;
        }
        evicts =
            ![self ask:caller about:chain] && !caller.hasEnded && [_chains containsObject:chain];
    }
    if (evicts) {
        fulmar_client_evict_connections(client);
        [_chains removeAllObjects];
    }
    if (![_callers objectForKey:host]) [_callers setObject:[NSMutableSet set] forKey:host];
    [[_callers objectForKey:host] addObject:caller];
    [_lock unlock];
    return YES;
}

- (void)dismiss:(FulmarCaller *)caller {
    NSString *host = FulmarHostKey(caller.request.URL.host);
    [_lock lock];
    NSMutableSet *callers = [_callers objectForKey:host];
    [callers removeObject:caller];
    if (!callers.count) [_callers removeObjectForKey:host];
    [_lock unlock];
}

- (FulmarCaller *)callerOfURL:(NSURL *)url {
    FulmarCaller *found = nil;
    [_lock lock];
    for (FulmarCaller *caller in [_callers objectForKey:FulmarHostKey(url.host)])
        if ([caller.request.HTTPMethod isEqual:@"GET"] &&
            [withoutFragment(caller.request.URL) isEqual:withoutFragment(url)])
            found = caller;
    [[found retain] autorelease];
    [_lock unlock];
    return found;
}

// The rest is called under the lock.

- (FulmarChain *)chainOf:(NSArray *)certificates host:(NSString *)host {
    for (FulmarChain *chain in _chains)
        if ([chain->host isEqual:host] && [chain->certificates isEqual:certificates]) return chain;
    FulmarChain *chain = [[FulmarChain new] autorelease];
    chain->host = [host retain];
    chain->certificates = [certificates retain];
    chain->acceptors = [NSMutableSet new];
    [_chains addObject:chain];
    return chain;
}

- (FulmarChain *)chainToShow:(FulmarCaller *)caller host:(NSString *)host {
    for (FulmarChain *chain in _chains)
        if ([chain->host isEqual:host] && [self mustAsk:caller about:chain])
            return [[chain retain] autorelease];
    return nil;
}

- (BOOL)mustAsk:(FulmarCaller *)caller about:(FulmarChain *)chain {
    return caller.judgesTrust && ![chain->acceptors containsObject:acceptorOf(caller)];
}

// The lock is free meanwhile. Each delegate gets a trust of its own, since it may change it.
- (BOOL)ask:(FulmarCaller *)caller about:(FulmarChain *)chain {
    [_lock unlock];
    id trust = FulmarPlatformTrust(chain->certificates, chain->host);
    BOOL accepts = trust && FulmarPlatformVerify(trust, _configuration.extraRoots) &&
                   [caller acceptsTrust:trust];
    [_lock lock];
    if (chain->acceptors.count == maxAcceptors) [chain->acceptors removeAllObjects];
    if (accepts) [chain->acceptors addObject:acceptorOf(caller)];
    return accepts;
}

@end
