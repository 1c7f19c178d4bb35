// A load by the system on the library's behalf, which tells the library how it goes.

#import "FulmarCaller.h"
#import "FulmarLoad.h"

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
                          caller:(FulmarCaller *)caller
                           proxy:(FulmarLocalProxy *)proxy
                        delegate:(id<FulmarLoadDelegate>)delegate;

/// Starts a load that only measures TCP, and keeps it until it ends.
- (void)startUnowned;

@end
