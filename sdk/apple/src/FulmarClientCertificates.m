#import "FulmarClientCertificates.h"
#import "FulmarMessages.h"

#import <pthread.h>

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static NSMutableSet *origins;

static NSString *originOf(NSURL *url) {
    return [NSString stringWithFormat:@"%@ %@", FulmarHostKey(url.host), url.port ?: @443];
}

void FulmarNoteCertificateRequest(NSURL *url) {
    pthread_mutex_lock(&lock);
    origins = origins ?: [NSMutableSet new];
    [origins addObject:originOf(url)];
    pthread_mutex_unlock(&lock);
}

BOOL FulmarWantsCertificate(NSURL *url) {
    pthread_mutex_lock(&lock);
    BOOL wants = [origins containsObject:originOf(url)];
    pthread_mutex_unlock(&lock);
    return wants;
}
