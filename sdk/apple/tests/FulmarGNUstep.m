// FulmarPlatform.h for GNUstep, where GnuTLS judges chains, and what else it lacks of Apple's.

#import "FulmarPlatform.h"

#import <arpa/inet.h>
#import <gnutls/x509.h>
#import <objc/runtime.h>
#import <unistd.h>

// Apple's requests drop a header that is set to nil. GNUstep 1.28 stores the nil, and later throws.
@implementation NSMutableURLRequest (FulmarNilHeaders)

+ (void)load {
    method_exchangeImplementations(class_getInstanceMethod(self, @selector(setValue:
                                                                     forHTTPHeaderField:)),
                                   class_getInstanceMethod(self, @selector(exchangedSetValue:
                                                                                       field:)));
}

- (void)exchangedSetValue:(NSString *)value field:(NSString *)name {
    if (value) return [self exchangedSetValue:value field:name];
    struct {
        id body, bodyStream, method, headers;
    } *inside = NULL;
    object_getInstanceVariable(self, "_NSURLRequestInternal", (void **)&inside);
    [inside->headers removeObjectForKey:name];
}

@end

// GNUstep's blocks are not objects here, so its own method can't keep one.
@interface BlockOperation : NSOperation {
@public
    void (^block)(void);
}
@end

@implementation BlockOperation
- (void)main {
    block();
    Block_release(block);
}
@end

@implementation NSOperationQueue (FulmarBlocks)

+ (void)load {
    method_exchangeImplementations(class_getInstanceMethod(self, @selector(addOperationWithBlock:)),
                                   class_getInstanceMethod(self, @selector(exchangedAddBlock:)));
}

- (void)exchangedAddBlock:(void (^)(void))block {
    BlockOperation *operation = [[BlockOperation new] autorelease];
    operation->block = Block_copy(block);
    [self addOperation:operation];
}

@end

static gnutls_x509_crt_t parse(NSData *der) {
    gnutls_x509_crt_t certificate = NULL;
    gnutls_datum_t datum = {(unsigned char *)der.bytes, (unsigned)der.length};
    gnutls_x509_crt_init(&certificate);
    gnutls_x509_crt_import(certificate, &datum, GNUTLS_X509_FMT_DER);
    return certificate;
}

// A trust is a chain, a host, and then its anchors.
id FulmarPlatformTrust(NSArray *chain, NSString *host) {
    return [NSMutableArray arrayWithObjects:chain, host, nil];
}

void StandInSetAnchors(SecTrustRef trust, NSArray *roots) { [(id)trust addObject:roots]; }

// The test servers send no intermediate, and only the extra roots are trusted.
NSArray *FulmarPlatformVerify(id trust, NSArray *roots) {
    if (roots.count) StandInSetAnchors((SecTrustRef)trust, roots);
    NSArray *chain = [trust firstObject], *anchors = [trust count] > 2 ? [trust lastObject] : nil;
    gnutls_x509_crt_t own = parse(chain.firstObject);
    BOOL trusted = NO;
    for (NSData *der in anchors) {
        gnutls_x509_crt_t root = parse(der);
        unsigned faults = 0;
        trusted |= gnutls_x509_crt_verify(own, &root, 1, 0, &faults) == 0 && !faults;
        gnutls_x509_crt_deinit(root);
    }
    trusted = trusted && gnutls_x509_crt_check_hostname(own, [[trust objectAtIndex:1] UTF8String]);
    gnutls_x509_crt_deinit(own);
    return trusted ? chain : nil;
}

id StandInHandshake(NSURL *url, BOOL *wantsCertificate) {
    struct sockaddr_in address = {
        AF_INET, htons(url.port.unsignedShortValue), {htonl(INADDR_LOOPBACK)}};
    int tcp = socket(AF_INET, SOCK_STREAM, 0);
    gnutls_session_t tls;
    gnutls_certificate_credentials_t none;
    gnutls_init(&tls, GNUTLS_CLIENT);
    gnutls_certificate_allocate_credentials(&none);
    gnutls_credentials_set(tls, GNUTLS_CRD_CERTIFICATE, none);
    gnutls_set_default_priority(tls);
    gnutls_transport_set_int(tls, tcp);
    id trust = nil;
    if (!connect(tcp, (struct sockaddr *)&address, sizeof address) && !gnutls_handshake(tls)) {
        unsigned count;
        const gnutls_datum_t *own = gnutls_certificate_get_peers(tls, &count);
        trust =
            FulmarPlatformTrust(@[ [NSData dataWithBytes:own->data length:own->size] ], url.host);
        *wantsCertificate = gnutls_certificate_client_get_request_status(tls) != 0;
    }
    gnutls_deinit(tls);
    gnutls_certificate_free_credentials(none);
    close(tcp);
    return trust;
}

BOOL FulmarPlatformHasProxy(NSURL *url) { return NO; }

// GNUstep can't use a proxy for https. A test reads this to see what Apple's systems are given.
void FulmarPlatformUseProxy(NSURLSessionConfiguration *settings, FulmarLocalProxy *proxy) {
    settings.proxyConfigurations = @[ proxy ];
}

// Like the real one, it answers a little late, and on a thread of its own.
void FulmarPlatformWatchPath(id<FulmarPathListener> listener) {
    [[NSOperationQueue new] addOperationWithBlock:^{
        usleep(100 * 1000);
        [listener pathFound:FULMAR_NETWORK_WIFI interface:@"lo" gateways:@[] constrained:NO];
    }];
}
