// A load by the system on the library's behalf, which tells the library how it goes.

#import "FulmarLoad.h"
#import <Fulmar/Fulmar.h>

@interface FulmarHandoverLoad : FulmarLoad <FulmarLoadDelegate> {
    fulmar_handover *_handover;
    FulmarLoad *_system;
    NSURL *_url;
    BOOL _resuming, _keepsItself;
    uint64_t _skip;
}

/// It owns `handover`. When that is resuming, the delegate gets only the rest of the body.
- (instancetype)initWithHandover:(fulmar_handover *)handover
                         request:(NSURLRequest *)request
                   configuration:(FulmarConfiguration *)configuration
                        delegate:(id<FulmarLoadDelegate>)delegate;

/// Runs a load that only measures TCP. It takes the handover, in an NSValue, and the configuration.
+ (void)measure:(NSArray *)arguments;

@end
