#import "FulmarNetwork.h"

#import <ifaddrs.h>
#import <netdb.h>
#import <netinet/in.h>

// The monitor answers in milliseconds. One that is slower than this costs a request its stored
// state.
static const NSTimeInterval firstUpdateLimit = 2;

static FulmarNetwork *shared;

static NSString *sorted(NSArray *words) {
    NSMutableString *text = [NSMutableString string];
    for (NSString *word in [words sortedArrayUsingSelector:@selector(compare:)])
        [text appendFormat:@"%@ ", word];
    return text;
}

static NSArray *addressesOf(NSString *interface) {
    NSMutableArray *addresses = [NSMutableArray array];
    struct ifaddrs *all = NULL;
    if (getifaddrs(&all)) return addresses;
    for (struct ifaddrs *one = all; one; one = one->ifa_next) {
        int family = one->ifa_addr ? one->ifa_addr->sa_family : AF_UNSPEC;
        socklen_t size =
            family == AF_INET ? sizeof(struct sockaddr_in) : sizeof(struct sockaddr_in6);
        char text[NI_MAXHOST];
        if ((family == AF_INET || family == AF_INET6) && [interface isEqual:@(one->ifa_name)] &&
            !getnameinfo(one->ifa_addr, size, text, sizeof text, NULL, 0, NI_NUMERICHOST))
            [addresses addObject:[NSString stringWithUTF8String:text]];
    }
    freeifaddrs(all);
    return addresses;
}

@implementation FulmarNetwork

+ (void)initialize {
    if (self != [FulmarNetwork class]) return;
    shared = [FulmarNetwork new];
    shared->_lock = [NSCondition new];
    // By name, so that UIKit need not be linked.
    [NSNotificationCenter.defaultCenter addObserver:shared
                                           selector:@selector(willEnterForeground:)
                                               name:@"UIApplicationWillEnterForegroundNotification"
                                             object:nil];
    FulmarPlatformWatchPath(shared);
}

+ (FulmarNetwork *)shared {
    return shared;
}

- (BOOL)isOffline {
    [_lock lock];
    NSDate *limit = [NSDate dateWithTimeIntervalSinceNow:firstUpdateLimit];
    while (!_known)
        if (![_lock waitUntilDate:limit]) _known = YES;
    BOOL offline = _offline;
    [_lock unlock];
    return offline;
}

- (void)follow:(fulmar_client *)client {
    [_lock lock];
    _client = client;
    [self publishMoving:YES];
}

- (void)setDataSaver:(BOOL)on {
    [_lock lock];
    _dataSaver = on;
    [self publishMoving:NO];
}

- (void)cellularIsConstrained:(BOOL)constrained {
    [_lock lock];
    _cellularConstrained = constrained;
    [self publishMoving:NO];
}

// Transfers under way wait for the next path.
- (void)pathLost {
    [_lock lock];
    _known = _offline = YES;
    [self publishMoving:NO];
}

- (void)pathFound:(fulmar_network)kind
        interface:(NSString *)name
         gateways:(NSArray *)gateways
      constrained:(BOOL)constrained {
    // A carrier gives another gateway on each visit.
    NSString *identity = kind == FULMAR_NETWORK_CELLULAR ? @"" : sorted(gateways);
    NSString *place = [NSString
        stringWithFormat:@"%d %@ %@%@", kind, name, sorted(gateways), sorted(addressesOf(name))];
    [_lock lock];
    // A move restarts every handshake, so it takes a new network or a new address.
    BOOL moved = _offline || ![place isEqual:_place];
    [_identity release];
    [_place release];
    _identity = [identity retain];
    _place = [place retain];
    _kind = kind;
    _lowDataMode = constrained;
    _known = YES;
    _offline = NO;
    [self publishMoving:moved];
}

// After a suspension the sockets may be dead, and the network is otherwise the same.
- (void)willEnterForeground:(NSNotification *)note {
    [_lock lock];
    [self publishMoving:YES];
}

// Ends each change, and gives up the lock.
- (void)publishMoving:(BOOL)moved {
    if (_client) {
        fulmar_client_set_data_saver(_client, _dataSaver || _lowDataMode);
        fulmar_client_set_metered_data_saver(_client, _cellularConstrained);
        if (moved) fulmar_client_network_changed(_client, _kind, _identity.UTF8String ?: "");
    }
    [_lock broadcast];
    [_lock unlock];
}

@end
