// FulmarPlatform.h for GNUstep: GnuTLS judges chains, and NSURLConnection is the system's stack.

#import "FulmarEngine.h"
#import "FulmarPlatform.h"

#import <gnutls/x509.h>
#import <objc/runtime.h>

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

static gnutls_x509_crt_t parse(NSData *der) {
    gnutls_x509_crt_t certificate = NULL;
    gnutls_datum_t datum = {(unsigned char *)der.bytes, (unsigned)der.length};
    gnutls_x509_crt_init(&certificate);
    gnutls_x509_crt_import(certificate, &datum, GNUTLS_X509_FMT_DER);
    return certificate;
}

// The test servers send no intermediate, and only the extra roots are trusted.
const char *FulmarPlatformJudge(NSArray *chain, NSString *host,
                                FulmarConfiguration *configuration) {
    gnutls_x509_crt_t own = parse(chain.firstObject);
    BOOL trusted = NO;
    for (NSData *der in configuration.extraRoots) {
        gnutls_x509_crt_t root = parse(der);
        unsigned faults = 0;
        trusted |= gnutls_x509_crt_verify(own, &root, 1, 0, &faults) == 0 && !faults;
        gnutls_x509_crt_deinit(root);
    }
    trusted = trusted && gnutls_x509_crt_check_hostname(own, host.UTF8String);
    gnutls_x509_crt_deinit(own);
    if (!trusted) return "the system does not trust it";
    return [configuration pinsAllowChain:chain host:host] ? NULL : "the app's pins refuse it";
}

BOOL FulmarPlatformReserves(NSURLRequest *request) { return NO; }

// GNUstep shows a delegate no certificates. A test sets this to see what Apple's systems get.
BOOL connectionsCanPin;

BOOL FulmarPlatformConnectionsCanPin(void) { return connectionsCanPin; }

void FulmarPlatformWatchNetwork(void) {}

// GNUstep shows no certificates, so this load can't ask the pins.
@interface FulmarConnectionLoad : FulmarLoad {
@public
    NSMutableURLRequest *_request;
    NSURLConnection *_connection;
}
@end

@implementation FulmarConnectionLoad

- (void)dealloc {
    [_request release];
    [super dealloc];
}

- (void)start {
    [FulmarURLProtocol setHandles:NO request:_request];
    _connection = [[NSURLConnection alloc] initWithRequest:_request delegate:self];
}

- (void)cancel {
    [super cancel];
    [[_connection autorelease] cancel];
    _connection = nil;
}

- (NSURLRequest *)connection:(NSURLConnection *)connection
             willSendRequest:(NSURLRequest *)request
            redirectResponse:(NSURLResponse *)response {
    if (!response) return request;
    [self post:@selector(deliverResponse:) with:response];
    [self post:@selector(deliverEnd:) with:nil];
    return nil;
}

- (void)connection:(NSURLConnection *)connection
    didReceiveAuthenticationChallenge:(NSURLAuthenticationChallenge *)challenge {
    [self deliverChallenge:challenge];
}

- (void)connection:(NSURLConnection *)connection didReceiveResponse:(NSURLResponse *)response {
    [self post:@selector(deliverResponse:) with:response];
}

- (void)connection:(NSURLConnection *)connection didReceiveData:(NSData *)data {
    [self postBytes:data.bytes length:data.length];
}

- (void)connection:(NSURLConnection *)connection didFailWithError:(NSError *)error {
    [self post:@selector(deliverEnd:) with:error];
}

- (void)connectionDidFinishLoading:(NSURLConnection *)connection {
    [self post:@selector(deliverEnd:) with:nil];
}

@end

// GNUstep's own upload of a stream never ends.
static NSData *readAll(NSInputStream *stream) {
    NSMutableData *all = [NSMutableData data];
    uint8_t piece[4096];
    [stream open];
    for (NSInteger count; (count = [stream read:piece maxLength:sizeof piece]) > 0;)
        [all appendBytes:piece length:count];
    return all;
}

// GNUstep can't use a proxy for https. A test reads this to see what Apple's systems are given.
uint16_t proxyOfLastLoad;

FulmarLoad *FulmarPlatformLoad(NSURLRequest *request, FulmarConfiguration *configuration,
                               FulmarLocalProxy *proxy, id<FulmarLoadDelegate> delegate) {
    proxyOfLastLoad = proxy.port;
    FulmarConnectionLoad *load = [[FulmarConnectionLoad alloc] initWithDelegate:delegate];
    // Not a copy, since GNUstep can set only one property on a request, and only once.
    NSMutableURLRequest *own = load->_request =
        [[NSMutableURLRequest alloc] initWithURL:request.URL];
    own.HTTPMethod = request.HTTPMethod;
    own.HTTPBody = request.HTTPBodyStream ? readAll(request.HTTPBodyStream) : request.HTTPBody;
    own.HTTPShouldHandleCookies = NO;
    own.allHTTPHeaderFields = request.allHTTPHeaderFields;
    return [load autorelease];
}
