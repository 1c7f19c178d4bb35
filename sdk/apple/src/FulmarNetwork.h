// What is known of the device's network, and which of the path monitor's updates the client hears.

#import "FulmarPlatform.h"

@interface FulmarNetwork : NSObject <FulmarPathListener> {
    NSCondition *_lock;
    fulmar_client *_client;
    fulmar_network _kind;
    NSString *_identity, *_place;
    BOOL _known, _offline, _lowDataMode, _cellularConstrained, _dataSaver;
}

+ (FulmarNetwork *)shared;

/// Tells this client, from now on, in place of the last one.
- (void)follow:(fulmar_client *)client;
- (void)setDataSaver:(BOOL)on;

/// The first callers wait for the monitor's first word, since stored state goes by network.
@property(nonatomic, readonly) BOOL isOffline;

@end
