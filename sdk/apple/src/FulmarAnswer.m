#import "FulmarAnswer.h"

@implementation FulmarAnswer

+ (instancetype)answerWithHandler:(FulmarAnswerHandler)handler {
    FulmarAnswer *answer = [[self new] autorelease];
    answer->_handler = (void *)Block_copy(handler);
    return answer;
}

- (void)dealloc {
    [self give:NSURLSessionAuthChallengeCancelAuthenticationChallenge with:nil];
    [super dealloc];
}

- (void)give:(NSURLSessionAuthChallengeDisposition)disposition with:(NSURLCredential *)credential {
    FulmarAnswerHandler handler =
        (FulmarAnswerHandler)__atomic_exchange_n(&_handler, NULL, __ATOMIC_ACQ_REL);
    if (!handler) return;
    handler(disposition, credential);
    Block_release(handler);
}

- (void)useCredential:(NSURLCredential *)credential
    forAuthenticationChallenge:(NSURLAuthenticationChallenge *)challenge {
    [self give:NSURLSessionAuthChallengeUseCredential with:credential];
}

- (void)continueWithoutCredentialForAuthenticationChallenge:
    (NSURLAuthenticationChallenge *)challenge {
    [self give:NSURLSessionAuthChallengeUseCredential with:nil];
}

- (void)cancelAuthenticationChallenge:(NSURLAuthenticationChallenge *)challenge {
    [self give:NSURLSessionAuthChallengeCancelAuthenticationChallenge with:nil];
}

- (void)performDefaultHandlingForAuthenticationChallenge:(NSURLAuthenticationChallenge *)challenge {
    [self give:NSURLSessionAuthChallengePerformDefaultHandling with:nil];
}

- (void)rejectProtectionSpaceAndContinueWithChallenge:(NSURLAuthenticationChallenge *)challenge {
    [self give:NSURLSessionAuthChallengeRejectProtectionSpace with:nil];
}

@end
