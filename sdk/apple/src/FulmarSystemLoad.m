#import "FulmarSystemLoad.h"
#import "FulmarClientCertificates.h"
#import "FulmarConfiguration.h"
#import "FulmarMessages.h"
#import "FulmarPlatform.h"

@implementation FulmarSystemLoad

- (instancetype)initWithRequest:(NSURLRequest *)request
                         caller:(FulmarCaller *)caller
                          proxy:(FulmarLocalProxy *)proxy
                       delegate:(id<FulmarLoadDelegate>)delegate {
    if (!(self = [super initWithDelegate:delegate])) return nil;
    _request = [request retain];
    _caller = [caller retain];
    _proxy = [proxy retain];
    return self;
}

- (void)dealloc {
    [_task release];
    [_proxy release];
    [_caller release];
    [_request release];
    [super dealloc];
}

// The task keeps its delegate until it has ended.
- (void)start {
    _task = [[_caller.session taskWithRequest:_request
                                configuration:_caller.configuration
                                        proxy:_proxy] retain];
    _task.delegate = self;
    [_task resume];
}

- (void)cancel {
    [super cancel];
    [_task cancel];
}

- (void)setPaused:(BOOL)paused {
    if (paused) [_task suspend];
    else [_task resume];
}

- (void)URLSession:(NSURLSession *)session
                          task:(NSURLSessionTask *)task
    willPerformHTTPRedirection:(NSHTTPURLResponse *)response
                    newRequest:(NSURLRequest *)request
             completionHandler:(void (^)(NSURLRequest *))handler {
    handler(nil);
}

- (void)URLSession:(NSURLSession *)session
              dataTask:(NSURLSessionDataTask *)task
    didReceiveResponse:(NSURLResponse *)response
     completionHandler:(void (^)(NSURLSessionResponseDisposition))handler {
    [self post:@selector(deliverResponse:) with:response];
    handler(NSURLSessionResponseAllow);
}

- (void)URLSession:(NSURLSession *)session
          dataTask:(NSURLSessionDataTask *)task
    didReceiveData:(NSData *)data {
    [self postBytes:data.bytes length:data.length];
}

- (void)URLSession:(NSURLSession *)session
                    task:(NSURLSessionTask *)task
    didCompleteWithError:(NSError *)error {
    [self post:@selector(deliverEnd:) with:error];
}

- (void)URLSession:(NSURLSession *)session
                   task:(NSURLSessionTask *)task
    didReceiveChallenge:(NSURLAuthenticationChallenge *)challenge
      completionHandler:(FulmarAnswerHandler)handler {
    NSString *method = challenge.protectionSpace.authenticationMethod;
    if ([method isEqual:NSURLAuthenticationMethodServerTrust])
        return [self judge:challenge handler:handler];
    if ([method isEqual:NSURLAuthenticationMethodClientCertificate])
        FulmarNoteCertificateRequest(_request.URL);
    id ours = [[NSURLAuthenticationChallenge alloc]
        initWithAuthenticationChallenge:challenge
                                 sender:[FulmarAnswer answerWithHandler:handler]];
    [self post:@selector(deliverChallenge:) with:[ours autorelease]];
}

// The session's delegate decides as it would without Fulmar, unless the hook for pins stands first.
- (void)judge:(NSURLAuthenticationChallenge *)challenge handler:(FulmarAnswerHandler)handler {
    FulmarConfiguration *configuration = _caller.configuration;
    NSURLProtectionSpace *space = challenge.protectionSpace;
    if (configuration.hasPins || configuration.extraRoots.count) {
        const char *objection = [configuration objectionToTrust:(id)space.serverTrust
                                                           host:space.host];
        if (objection && configuration.hasPins) {
            [self
                post:@selector(deliverEnd:)
                with:FulmarError(NSURLErrorServerCertificateUntrusted, @(objection), _request.URL)];
            return handler(NSURLSessionAuthChallengeCancelAuthenticationChallenge, nil);
        }
    }
    FulmarAnswer *answer = [FulmarAnswer
        answerWithHandler:^(NSURLSessionAuthChallengeDisposition how, NSURLCredential *credential) {
            // The trust has the extra roots, unless the delegate has given it others.
            if (how == NSURLSessionAuthChallengePerformDefaultHandling &&
                configuration.extraRoots.count && FulmarPlatformVerify((id)space.serverTrust, nil))
                handler(NSURLSessionAuthChallengeUseCredential,
                        [NSURLCredential credentialForTrust:space.serverTrust]);
            else handler(how, credential);
        }];
    [_caller askAboutTrust:challenge answer:answer];
}

@end
