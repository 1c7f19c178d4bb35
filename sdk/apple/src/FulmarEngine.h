// The process's one client.

#import "FulmarGate.h"

/// Loads keep their engine, so one that is replaced lives until they end.
@interface FulmarEngine : NSObject {
    fulmar_client *_client;
    FulmarConfiguration *_configuration;
    FulmarGate *_gate;
    FulmarLocalProxy *_localProxy;
}

/// Starts one with the defaults if need be. It is nil if that fails.
+ (FulmarEngine *)current;
/// The same, but it starts none.
+ (FulmarEngine *)running;
+ (BOOL)startWithConfiguration:(FulmarConfiguration *)configuration error:(NSError **)error;
+ (void)setEnabled:(BOOL)on;
+ (BOOL)isEnabled;

/// What the system is to send a handover through, or nil.
- (FulmarLocalProxy *)proxyFor:(fulmar_handover *)handover;

@property(nonatomic, readonly) fulmar_client *client;
@property(nonatomic, readonly) FulmarConfiguration *configuration;
@property(nonatomic, readonly) FulmarGate *gate;
/// It begins to listen when it is first asked for, and is nil without a relay.
@property(nonatomic, readonly) FulmarLocalProxy *localProxy;

@end

/// The client's hook for a request that only measures TCP. It takes the engine's gate.
void FulmarMeasure(void *gate, fulmar_handover *handover);
