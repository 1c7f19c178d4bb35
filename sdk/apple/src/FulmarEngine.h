// The process's one client, and what is known of the network.

#import <Fulmar/Fulmar.h>
#import <fulmar.h>

@interface FulmarConfiguration (Internal)
- (fulmar_error)applyToOptions:(fulmar_options *)options;
- (BOOL)skipsDelegatesForHost:(NSString *)host;
/// Asks the delegate's hook.
- (BOOL)pinsAllowChain:(NSArray *)chain host:(NSString *)host;
@end

/// Loads keep their engine, so one that is replaced lives until they end.
@interface FulmarEngine : NSObject {
    fulmar_client *_client;
    FulmarConfiguration *_configuration;
    FulmarLocalProxy *_localProxy;
}

/// Starts one with the defaults if need be. It is nil if that fails.
+ (FulmarEngine *)current;
+ (BOOL)startWithConfiguration:(FulmarConfiguration *)configuration error:(NSError **)error;
+ (void)setEnabled:(BOOL)on;
+ (void)setDataSaver:(BOOL)on;
+ (void)setCellularConstrained:(BOOL)on;
+ (void)networkChanged:(fulmar_network)kind
              identity:(NSString *)identity
           constrained:(BOOL)constrained;
/// After a suspension the sockets may be dead, and the network is otherwise the same.
+ (void)renewSockets;

@property(nonatomic, readonly) fulmar_client *client;
@property(nonatomic, readonly) FulmarConfiguration *configuration;
/// It begins to listen when it is first asked for, and is nil without a relay.
@property(nonatomic, readonly) FulmarLocalProxy *localProxy;

@end
