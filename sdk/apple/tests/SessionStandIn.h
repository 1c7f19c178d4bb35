// As much of NSURLSession as Fulmar uses, for GNUstep, which has none. Every file is compiled with
// it.

#import <Foundation/Foundation.h>

typedef struct __SecTrust *SecTrustRef;

@interface NSURLProtectionSpace (Trust)
@property(readonly) SecTrustRef serverTrust;
@end

@interface NSURLCredential (Trust)
+ (NSURLCredential *)credentialForTrust:(SecTrustRef)trust;
@end

// Only a session can have one.
enum { OBJC_ASSOCIATION_RETAIN };
id objc_getAssociatedObject(id session, const void *key);
void objc_setAssociatedObject(id session, const void *key, id value, int policy);

typedef enum {
    NSURLSessionAuthChallengeUseCredential,
    NSURLSessionAuthChallengePerformDefaultHandling,
    NSURLSessionAuthChallengeCancelAuthenticationChallenge,
    NSURLSessionAuthChallengeRejectProtectionSpace,
} NSURLSessionAuthChallengeDisposition;

typedef enum {
    NSURLSessionTaskStateRunning,
    NSURLSessionTaskStateSuspended,
    NSURLSessionTaskStateCanceling,
    NSURLSessionTaskStateCompleted,
} NSURLSessionTaskState;

typedef enum { NSURLSessionResponseAllow = 1 } NSURLSessionResponseDisposition;
typedef void (^ChallengeHandler)(NSURLSessionAuthChallengeDisposition, NSURLCredential *);

@class NSURLSession, NSURLSessionDataTask;

@protocol NSURLSessionDataDelegate <NSObject>
@optional
- (void)URLSession:(NSURLSession *)session
    didReceiveChallenge:(NSURLAuthenticationChallenge *)challenge
      completionHandler:(ChallengeHandler)handler;
- (void)URLSession:(NSURLSession *)session
                   task:(NSURLSessionTask *)task
    didReceiveChallenge:(NSURLAuthenticationChallenge *)challenge
      completionHandler:(ChallengeHandler)handler;
- (void)URLSession:(NSURLSession *)session
                          task:(NSURLSessionTask *)task
    willPerformHTTPRedirection:(NSHTTPURLResponse *)response
                    newRequest:(NSURLRequest *)request
             completionHandler:(void (^)(NSURLRequest *))handler;
- (void)URLSession:(NSURLSession *)session
              dataTask:(NSURLSessionDataTask *)task
    didReceiveResponse:(NSURLResponse *)response
     completionHandler:(void (^)(NSURLSessionResponseDisposition))handler;
- (void)URLSession:(NSURLSession *)session
          dataTask:(NSURLSessionDataTask *)task
    didReceiveData:(NSData *)data;
- (void)URLSession:(NSURLSession *)session
                    task:(NSURLSessionTask *)task
    didCompleteWithError:(NSError *)error;
@end

@interface NSURLSessionConfiguration : NSObject <NSCopying> {
    NSMutableDictionary *_values;
}
+ (NSURLSessionConfiguration *)defaultSessionConfiguration;
+ (NSURLSessionConfiguration *)ephemeralSessionConfiguration;
@property(retain) NSString *identifier;
@property(retain) NSArray *protocolClasses, *proxyConfigurations;
@property(retain) NSDictionary *HTTPAdditionalHeaders, *connectionProxyDictionary;
@property(retain) NSHTTPCookieStorage *HTTPCookieStorage;
@property(retain) id URLCache, URLCredentialStorage;
@property BOOL HTTPShouldSetCookies, waitsForConnectivity, allowsCellularAccess;
@property int TLSMinimumSupportedProtocolVersion, TLSMaximumSupportedProtocolVersion;
@property int multipathServiceType;
@property NSTimeInterval timeoutIntervalForRequest;
@property NSURLRequestCachePolicy requestCachePolicy;
@property NSHTTPCookieAcceptPolicy HTTPCookieAcceptPolicy;
@end

/// It runs on the thread that first resumes it, and calls delegates there.
@interface NSURLSessionTask : NSObject {
@public
    NSURLSession *_session;
    NSURLRequest *_currentRequest;
    NSURLResponse *_response;
    NSURLProtocol *_protocol;
    NSThread *_thread;
    id _delegate;
    BOOL _bySystem, _ofConnection;
    _Atomic BOOL _ended;
}
@property(readonly) NSUInteger taskIdentifier;
@property(readonly) NSURLSessionTaskState state;
@property(retain) NSURLRequest *currentRequest;
@property(retain) NSURLResponse *response;
@property(retain) id<NSURLSessionDataDelegate> delegate;
- (void)resume;
- (void)suspend;
- (void)cancel;
@end

@interface NSURLProtocol (Tasks)
+ (BOOL)canInitWithTask:(NSURLSessionTask *)task;
@end

@interface NSURLSessionDataTask : NSURLSessionTask
@end

@interface NSURLSessionDownloadTask : NSURLSessionTask
@end

@interface NSURLSession : NSObject {
@public
    NSURLSessionConfiguration *_configuration;
    NSOperationQueue *_delegateQueue;
    NSMutableSet *_connected;
    id _delegate, _associated;
    BOOL _invalidated;
}
+ (NSURLSession *)sessionWithConfiguration:(NSURLSessionConfiguration *)configuration;
+ (NSURLSession *)sessionWithConfiguration:(NSURLSessionConfiguration *)configuration
                                  delegate:(id)delegate
                             delegateQueue:(NSOperationQueue *)queue;
- (NSURLSessionDataTask *)dataTaskWithRequest:(NSURLRequest *)request;
- (void)finishTasksAndInvalidate;
@property(readonly) NSURLSessionConfiguration *configuration;
@property(readonly) NSOperationQueue *delegateQueue;
@property(readonly) id delegate;
@end

/// The session that last loaded a request with no protocol of the app's.
extern NSURLSession *lastSystemSession;

/// As SecTrustSetAnchorCertificates, with roots in DER.
void StandInSetAnchors(SecTrustRef trust, NSArray *roots);

/// Shakes hands with the server, and returns a trust for its chain, or nil.
id StandInHandshake(NSURL *url, BOOL *wantsCertificate);
