// A load by the system's own stack, with the settings and the trust of the caller's session.

#import "FulmarCaller.h"
#import "FulmarLoad.h"

@interface FulmarSystemLoad : FulmarLoad <NSURLSessionDataDelegate> {
    NSURLRequest *_request;
    FulmarCaller *_caller;
    FulmarLocalProxy *_proxy;
    NSURLSessionDataTask *_task;
}

/// `proxy` may be nil.
- (instancetype)initWithRequest:(NSURLRequest *)request
                         caller:(FulmarCaller *)caller
                          proxy:(FulmarLocalProxy *)proxy
                       delegate:(id<FulmarLoadDelegate>)delegate;

@end
