// image URL [ROOT.der]: loads an image ten times without Fulmar and ten times with it, and prints
// the time and protocol of each. It uses NSURLConnection, which GNUstep has too. An app would call
// +[FulmarURLProtocol installInSessionConfiguration:] where this registers the class.

#import <Fulmar/Fulmar.h>

#pragma clang diagnostic ignored "-Wdeprecated-declarations"

static char protocol[16];

@interface Watcher : NSObject <FulmarDelegate>
@end

@implementation Watcher
// A request's record comes before its end does.
- (void)fulmarDidRecord:(NSDictionary *)record {
    snprintf(protocol, sizeof protocol, "%s",
             [[record objectForKey:@"protocol"] description].UTF8String);
}
@end

static BOOL loadTenTimes(NSURL *url, const char *label) {
    NSURLRequest *request = [NSURLRequest requestWithURL:url
                                             cachePolicy:NSURLRequestReloadIgnoringLocalCacheData
                                         timeoutInterval:30];
    double total = 0;
    for (int i = 1; i <= 10; i++) {
        NSURLResponse *response = nil;
        NSError *error = nil;
        NSDate *start = [NSDate date];
        strcpy(protocol, "system");
        NSData *image = [NSURLConnection sendSynchronousRequest:request
                                              returningResponse:&response
                                                          error:&error];
        if (!image) {
            fprintf(stderr, "image: %s\n", error.localizedDescription.UTF8String ?: "no response");
            return NO;
        }
        double took = -start.timeIntervalSinceNow * 1000;
        total += took;
        printf("%-7s %2d  %lu bytes  %7.1f ms  %s\n", label, i, (unsigned long)image.length, took,
               protocol);
    }
    printf("%-7s mean %.1f ms\n", label, total / 10);
    return YES;
}

int main(int argc, char **argv) {
    @autoreleasepool {
        NSURL *url = argc == 2 || argc == 3 ? [NSURL URLWithString:@(argv[1])] : nil;
        NSData *root = argc == 3 ? [NSData dataWithContentsOfFile:@(argv[2])] : nil;
        if (!url.host || (argc == 3 && !root)) {
            fprintf(stderr, "usage: image URL [ROOT.der]\n");
            return 2;
        }
        FulmarConfiguration *configuration = [[FulmarConfiguration new] autorelease];
        [configuration addHintForHost:url.host port:url.port.unsignedShortValue ?: 443];
        [configuration skipDelegateTrustForHost:url.host];
        configuration.stateDirectory = nil;
        configuration.delegate = [[Watcher new] autorelease];
        if (root) configuration.extraRoots = @[ root ];
        NSError *error = nil;
        if (![FulmarURLProtocol startWithConfiguration:configuration error:&error]) {
            fprintf(stderr, "image: %s\n", error.localizedDescription.UTF8String);
            return 2;
        }

        if (!loadTenTimes(url, "without")) return 1;
        [NSURLProtocol registerClass:[FulmarURLProtocol class]];
        return loadTenTimes(url, "with") ? 0 : 1;
    }
}
