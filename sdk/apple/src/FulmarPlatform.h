// All that Foundation alone can't do. FulmarApple.m has it for Apple's systems, and the tests have
// it for GNUstep.

#import "FulmarLoad.h"
#import <Fulmar/Fulmar.h>

/// Judges a chain (DER) by the system's trust and the extra roots, and then by the pins. Returns
/// NULL, or a static reason to refuse it.
const char *FulmarPlatformJudge(NSArray *chain, NSString *host, FulmarConfiguration *configuration);

/// Whether only the system can honour this request: it goes through a proxy, say.
BOOL FulmarPlatformReserves(NSURLRequest *request);

/// Whether the system would ask an NSURLConnection's delegate about a server's certificate.
BOOL FulmarPlatformConnectionsCanPin(void);

/// A load by the system's own stack, through `proxy` unless that is nil.
FulmarLoad *FulmarPlatformLoad(NSURLRequest *request, FulmarConfiguration *configuration,
                               FulmarLocalProxy *proxy, id<FulmarLoadDelegate> delegate);

/// From now on, tells FulmarEngine of each change of network.
void FulmarPlatformWatchNetwork(void);

@interface FulmarURLProtocol (Platform)
/// A protocol can't see its session, so a session's cookie storage, which may be nil, is bound to
/// a subclass.
+ (Class)classWithCookieStorage:(NSHTTPCookieStorage *)storage;
@end
