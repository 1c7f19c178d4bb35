// Who made a request, and how to put a question to their delegate.
//
// The delegate is called directly, on its own queue. A challenge that Fulmar makes may not keep its
// trust on the way through the protocol's client, and a delegate that finds none checks no pins.

#import "FulmarAnswer.h"
#import "FulmarSession.h"

/// Whether the system would put a server's certificate to this delegate.
BOOL FulmarAnswersChallenges(id delegate);

@interface FulmarCaller : NSObject {
    NSURLRequest *_request;
    FulmarConfiguration *_configuration;
    FulmarSession *_session;
    NSURLSession *_theirs;
    NSURLSessionTask *_task;
    id _judge;
}

/// `task` is nil for an NSURLConnection.
- (instancetype)initWithTask:(NSURLSessionTask *)task
                     request:(NSURLRequest *)request
               configuration:(FulmarConfiguration *)configuration;

/// Puts a server's certificate to the delegate. Without one the answer is the default handling, and
/// for a task that has ended it is a refusal.
- (void)askAboutTrust:(NSURLAuthenticationChallenge *)challenge answer:(FulmarAnswer *)answer;
/// The same for a SecTrustRef that the system has accepted. It waits for the answer, and evaluates
/// the trust again, since a delegate may pin by setting its anchors or policies.
- (BOOL)acceptsTrust:(id)trust;

/// Returns NO, and never calls the handler, if no delegate decides on redirects.
- (BOOL)askAboutRedirect:(NSHTTPURLResponse *)response
                 request:(NSURLRequest *)request
                 handler:(void (^)(NSURLRequest *))handler;

/// As it is sent, with its cookies.
@property(nonatomic, readonly) NSURLRequest *request;
@property(nonatomic, readonly) FulmarConfiguration *configuration;
@property(nonatomic, readonly) FulmarSession *session;
/// Whether a delegate is to be asked about this request's certificates.
@property(nonatomic, readonly) BOOL judgesTrust;
/// Whether its task has been cancelled or is complete.
@property(nonatomic, readonly) BOOL hasEnded;

@end
