// All that Foundation alone can't do. FulmarApple.m has it for Apple's systems, and the tests have
// it for GNUstep.

#import <Fulmar/Fulmar.h>
#import <fulmar.h>

/// A SecTrustRef for a chain (DER). It is nil if the chain is malformed.
id FulmarPlatformTrust(NSArray *chain, NSString *host);

/// Adds `roots` (DER), if any, to a SecTrustRef and evaluates it, which may wait for the network.
/// Returns the verified path (DER), or nil.
NSArray *FulmarPlatformVerify(id trust, NSArray *roots);

/// Whether the device's settings lead `url` through a proxy.
BOOL FulmarPlatformHasProxy(NSURL *url);

/// Leads a session through `proxy`, on systems that can.
void FulmarPlatformUseProxy(NSURLSessionConfiguration *settings, FulmarLocalProxy *proxy);

/// It is told on any thread, and may be told the same again.
@protocol FulmarPathListener
- (void)pathLost;
- (void)pathFound:(fulmar_network)kind
        interface:(NSString *)name
         gateways:(NSArray *)gateways
      constrained:(BOOL)constrained;
- (void)cellularIsConstrained:(BOOL)constrained;
@end

/// Tells `listener` of the default path, soon and at each change, for ever.
void FulmarPlatformWatchPath(id<FulmarPathListener> listener);
