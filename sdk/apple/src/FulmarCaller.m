#import "FulmarCaller.h"
#import "FulmarConfiguration.h"
#import "FulmarPlatform.h"

// A delegate that takes longer, perhaps to ask the user, is asked again by the system's stack.
static const NSTimeInterval answerLimit = 10;

static BOOL answersForSession(id delegate) {
    return [delegate respondsToSelector:@selector(URLSession:
                                            didReceiveChallenge:completionHandler:)];
}

BOOL FulmarAnswersChallenges(id delegate) {
    SEL forTask = @selector(URLSession:task:didReceiveChallenge:completionHandler:);
    return answersForSession(delegate) || [delegate respondsToSelector:forTask];
}

// No initialiser gives a protection space its trust.
@interface FulmarTrustSpace : NSURLProtectionSpace {
@public
    id _fulmarTrust;
}
@end

@implementation FulmarTrustSpace

- (void)dealloc {
    [_fulmarTrust release];
    [super dealloc];
}

- (SecTrustRef)serverTrust {
    return (SecTrustRef)_fulmarTrust;
}

- (id)copyWithZone:(NSZone *)zone {
    return [self retain];
}

@end

@implementation FulmarCaller

@synthesize request = _request, configuration = _configuration, session = _session;

- (instancetype)initWithTask:(NSURLSessionTask *)task
                     request:(NSURLRequest *)request
               configuration:(FulmarConfiguration *)configuration {
    if (!(self = [super init])) return nil;
    _request = [request copy];
    _configuration = [configuration retain];
    _theirs = [FulmarSessionOfTask(task) retain];
    _task = _theirs ? [task retain] : nil;
    _session = [[FulmarSession sessionFor:_theirs] retain];
    id delegate = _theirs.delegate;
    if (FulmarAnswersChallenges(delegate) &&
        ![configuration skipsDelegatesForHost:request.URL.host])
        _judge = [delegate retain];
    return self;
}

- (void)dealloc {
    [_judge release];
    [_session release];
    [_task release];
    [_theirs release];
    [_configuration release];
    [_request release];
    [super dealloc];
}

- (BOOL)judgesTrust {
    return _judge != nil;
}

- (BOOL)hasEnded {
    return _task.state >= NSURLSessionTaskStateCanceling;
}

- (void)askAboutTrust:(NSURLAuthenticationChallenge *)challenge answer:(FulmarAnswer *)answer {
    if (!_judge) return [answer give:NSURLSessionAuthChallengePerformDefaultHandling with:nil];
    [_theirs.delegateQueue addOperationWithBlock:^{
        // A delegate may have forgotten that task's pins, and its answer holds for the session.
        if (self.hasEnded)
            return [answer give:NSURLSessionAuthChallengeCancelAuthenticationChallenge with:nil];
        FulmarAnswerHandler handler =
            ^(NSURLSessionAuthChallengeDisposition disposition, NSURLCredential *credential) {
                [answer give:disposition with:credential];
            };
        if (answersForSession(_judge))
            [_judge URLSession:_theirs didReceiveChallenge:challenge completionHandler:handler];
        else
            [_judge URLSession:_theirs
                               task:_task
                didReceiveChallenge:challenge
                  completionHandler:handler];
    }];
}

- (BOOL)acceptsTrust:(id)trust {
    NSConditionLock *answered = [[[NSConditionLock alloc] initWithCondition:NO] autorelease];
    NSMutableArray *verdict = [NSMutableArray array];
    FulmarAnswer *answer = [FulmarAnswer
        answerWithHandler:^(NSURLSessionAuthChallengeDisposition how, NSURLCredential *credential) {
            BOOL accepts = how == NSURLSessionAuthChallengePerformDefaultHandling ||
                           (how == NSURLSessionAuthChallengeUseCredential && credential);
            [answered lock];
            [verdict addObject:@(accepts)];
            [answered unlockWithCondition:YES];
        }];
    FulmarTrustSpace *space =
        [[[FulmarTrustSpace alloc] initWithHost:_request.URL.host
                                           port:_request.URL.port.integerValue ?: 443
                                       protocol:@"https"
                                          realm:nil
                           authenticationMethod:NSURLAuthenticationMethodServerTrust] autorelease];
    if (![space isKindOfClass:[FulmarTrustSpace class]]) return NO;
    space->_fulmarTrust = [trust retain];
    NSURLAuthenticationChallenge *challenge =
        [[[NSURLAuthenticationChallenge alloc] initWithProtectionSpace:space
                                                    proposedCredential:nil
                                                  previousFailureCount:0
                                                       failureResponse:nil
                                                                 error:nil
                                                                sender:answer] autorelease];
    if (challenge.protectionSpace.serverTrust != (SecTrustRef)trust) return NO;
    [self askAboutTrust:challenge answer:answer];
    if (![answered lockWhenCondition:YES
                          beforeDate:[NSDate dateWithTimeIntervalSinceNow:answerLimit]])
        return NO;
    [answered unlock];
    return [verdict.firstObject boolValue] && FulmarPlatformVerify(trust, nil);
}

- (BOOL)askAboutRedirect:(NSHTTPURLResponse *)response
                 request:(NSURLRequest *)request
                 handler:(void (^)(NSURLRequest *))handler {
    SEL method = @selector(URLSession:
                                 task:willPerformHTTPRedirection:newRequest:completionHandler:);
    id delegate =
        [_task.delegate respondsToSelector:method] ? (id)_task.delegate : _theirs.delegate;
    if (![delegate respondsToSelector:method]) return NO;
    [_theirs.delegateQueue addOperationWithBlock:^{
        [delegate URLSession:_theirs
                                  task:_task
            willPerformHTTPRedirection:response
                            newRequest:request
                     completionHandler:handler];
    }];
    return YES;
}

@end
