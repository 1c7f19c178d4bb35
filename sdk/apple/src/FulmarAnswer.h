// The answer to one challenge, which an app gives to a handler or to the challenge's sender.

#import <Foundation/Foundation.h>

typedef void (^FulmarAnswerHandler)(NSURLSessionAuthChallengeDisposition, NSURLCredential *);

@interface FulmarAnswer : NSObject <NSURLAuthenticationChallengeSender> {
    void *_handler;
}

/// The handler is called once, on any thread. An answer that is dropped cancels its challenge.
+ (instancetype)answerWithHandler:(FulmarAnswerHandler)handler;
- (void)give:(NSURLSessionAuthChallengeDisposition)disposition with:(NSURLCredential *)credential;

@end
