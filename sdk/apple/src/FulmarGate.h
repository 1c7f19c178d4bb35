// Lets sessions share one client's connections, though each has its own idea of trust.
//
// It knows every chain that an open connection may have, and every request that may be put on one.
// A request is admitted once its session has accepted its host's chains, and a new connection opens
// once the sessions of its host's requests have accepted its chain. The client judges a ticket's
// chain again before it resumes, so tickets need no rule of their own.

#import "FulmarCaller.h"
#import <fulmar.h>

@interface FulmarGate : NSObject {
    FulmarConfiguration *_configuration;
    NSRecursiveLock *_lock;
    NSMutableArray *_chains;
    NSMutableDictionary *_callers;
}

- (instancetype)initWithConfiguration:(FulmarConfiguration *)configuration;

/// Judges the chain (DER) of a handshake, and waits for delegates. Returns NULL, or a static reason
/// to refuse it.
- (const char *)objectionToChain:(NSArray *)certificates host:(NSString *)host;

/// Returns NO if the delegate must be asked, and `waits` is NO or the task has ended. If it refuses
/// a chain, `client` gives up its connections, and the delegate is asked about the next one.
- (BOOL)admit:(FulmarCaller *)caller toClient:(fulmar_client *)client waiting:(BOOL)waits;
/// Once the client can no longer send its request.
- (void)dismiss:(FulmarCaller *)caller;

/// An admitted GET of `url`, or nil.
- (FulmarCaller *)callerOfURL:(NSURL *)url;

@end
