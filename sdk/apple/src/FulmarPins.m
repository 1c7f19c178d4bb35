#import "FulmarPins.h"
#import "FulmarEngine.h"
#import "FulmarPlatform.h"

// Server trust goes to the first of these methods, or without it to the second.
static BOOL answersChallenges(id delegate) {
    SEL ofSession = @selector(URLSession:didReceiveChallenge:completionHandler:);
    SEL ofTask = @selector(URLSession:task:didReceiveChallenge:completionHandler:);
    return [delegate respondsToSelector:ofSession] || [delegate respondsToSelector:ofTask];
}

static id property(id object, NSString *name) {
    SEL getter = NSSelectorFromString(name);
    return [object respondsToSelector:getter] ? [object performSelector:getter] : nil;
}

BOOL FulmarDelegateMayPin(id task, NSString *host, FulmarConfiguration *configuration) {
    if ([configuration skipsDelegatesForHost:host]) return NO;
    if (!task) return FulmarPlatformConnectionsCanPin();
    // No documented call leads from a task to its session, so this one may be gone some day.
    id session = property(task, @"session");
    return ![session respondsToSelector:@selector(delegate)] ||
           answersChallenges(property(session, @"delegate")) ||
           answersChallenges(property(task, @"delegate"));
}

// With a dot at each end, so that a suffix is made of whole labels.
static NSString *dotted(NSString *name) {
    NSCharacterSet *dot = [NSCharacterSet characterSetWithCharactersInString:@"."];
    return [NSString
        stringWithFormat:@".%@.", [name.lowercaseString stringByTrimmingCharactersInSet:dot]];
}

BOOL FulmarInfoPins(NSDictionary *info, NSString *host) {
    for (NSString *domain in
         [[info objectForKey:@"NSAppTransportSecurity"] objectForKey:@"NSPinnedDomains"])
        if ([dotted(host) hasSuffix:dotted(domain)]) return YES;
    return NO;
}
