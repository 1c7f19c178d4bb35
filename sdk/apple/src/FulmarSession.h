// What Fulmar keeps for one of the app's sessions, for as long as that lives.

#import <Fulmar/Fulmar.h>

/// Whether it is a data, upload or download task that an app made in a session.
BOOL FulmarTaskFetches(NSURLSessionTask *task);

/// The session of such a task. It is nil for any other, and where it can't be seen.
NSURLSession *FulmarSessionOfTask(NSURLSessionTask *task);

@interface FulmarSession : NSObject {
    NSURLSessionConfiguration *_settings;
    NSOperationQueue *_queue;
    unsigned long _serial;
    NSLock *_lock;
    FulmarConfiguration *_configuration;
    NSMutableDictionary *_twins;
}

/// With nil, the one that serves every NSURLConnection.
+ (FulmarSession *)sessionFor:(NSURLSession *)session;

/// A copy with the session's timeout and cache policy, where it has none of its own. The system
/// keeps those in the task, and leaves them out of what a protocol is given.
- (NSURLRequest *)completedRequest:(NSURLRequest *)request;

/// A task of the system's, in a twin of the app's session: it has the same settings and connections
/// of its own, and no cookies or cache. `proxy` may be nil.
- (NSURLSessionDataTask *)taskWithRequest:(NSURLRequest *)request
                            configuration:(FulmarConfiguration *)configuration
                                    proxy:(FulmarLocalProxy *)proxy;

@property(nonatomic, readonly) NSURLSessionConfiguration *settings;
/// For work that waits for the session's delegate. It is serial.
@property(nonatomic, readonly) NSOperationQueue *queue;
/// No other session ever has it.
@property(nonatomic, readonly) unsigned long serial;

@end
