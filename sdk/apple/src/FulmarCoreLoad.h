// A load by the library: over HTTP/3, or ending in a handover.

#import "FulmarEngine.h"
#import "FulmarLoad.h"
#import "FulmarUpload.h"

@interface FulmarCoreLoad : FulmarLoad {
    FulmarEngine *_engine;
    FulmarCaller *_caller;
    NSURLRequest *_request;
    fulmar_request *_handle;
    FulmarUpload *_upload;
    NSTimer *_timer;
    int _quietTicks;
    struct z_stream_s *_inflater;
    BOOL _midMember;
}

- (instancetype)initWithRequest:(NSURLRequest *)request
                         caller:(FulmarCaller *)caller
                         engine:(FulmarEngine *)engine
                       delegate:(id<FulmarLoadDelegate>)delegate;

/// What the request's body stream held, if that is known.
@property(nonatomic, readonly) NSData *streamedBody;

@end
