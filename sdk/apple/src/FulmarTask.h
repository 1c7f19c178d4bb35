// One request as an app knows it: cookies, the cache, redirects and authentication, over loads.

#import "FulmarEngine.h"
#import "FulmarLoad.h"

@interface FulmarTask : NSObject <FulmarLoadDelegate> {
    NSURLProtocol *_protocol;
    FulmarEngine *_engine;
    FulmarSession *_session;
    NSHTTPCookieStorage *_cookies;
    NSURLRequest *_original;
    NSMutableURLRequest *_outgoing;
    NSCachedURLResponse *_stale;
    NSHTTPURLResponse *_refreshed;
    FulmarCaller *_caller;
    FulmarLoad *_load;
    // What has come of a redirect while its delegate decides.
    NSMutableArray *_held;
}

/// The protocol is not retained, and must stop the task before it goes.
- (instancetype)initWithProtocol:(NSURLProtocol *)protocol engine:(FulmarEngine *)engine;
/// With NO it goes straight to its session's twin.
- (void)startAllowingHTTP3:(BOOL)allowed;
/// In place of that: gives the request back, unsent.
- (void)returnToSystem;
- (void)stop;

@end
