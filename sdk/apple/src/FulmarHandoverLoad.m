#import "FulmarHandoverLoad.h"
#import "FulmarClientCertificates.h"
#import "FulmarMessages.h"
#import "FulmarSystemLoad.h"

@implementation FulmarHandoverLoad

- (instancetype)initWithHandover:(fulmar_handover *)handover
                         request:(NSURLRequest *)original
                          caller:(FulmarCaller *)caller
                           proxy:(FulmarLocalProxy *)proxy
                        delegate:(id<FulmarLoadDelegate>)delegate {
    if (!(self = [super initWithDelegate:delegate])) return nil;
    const fulmar_resend *resend = fulmar_handover_resend(handover);
    _handover = handover;
    _resuming = resend->resuming;
    _url = [original.URL retain];

    NSMutableURLRequest *request = [[original mutableCopy] autorelease];
    // The other headers are the caller's own, so that none crosses to another session.
    NSDictionary *fields = FulmarHeaderFields(resend->headers, resend->header_count);
    for (NSString *name in @[ @"Range", @"If-Range" ])
        [request setValue:FulmarHeader(fields, name) forHTTPHeaderField:name];
    if (_resuming) [request setValue:@"identity" forHTTPHeaderField:@"Accept-Encoding"];
    _system = [[FulmarSystemLoad alloc] initWithRequest:request
                                                 caller:caller
                                                  proxy:proxy
                                               delegate:self];
    return self;
}

- (void)dealloc {
    [_system release];
    [_url release];
    [super dealloc];
}

- (void)start {
    [_system start];
}

- (void)startUnowned {
    _keepsItself = YES;
    [[self retain] start];
}

- (void)cancel {
    [super cancel];
    [_system cancel];
    if (_handover) fulmar_handover_end(_handover, FULMAR_ERROR_CANCELLED);
    _handover = NULL;
    if (_keepsItself) [self autorelease];
    _keepsItself = NO;
}

// Whether to go on. A first response is the app's whatever the library thinks of it.
- (BOOL)survives:(fulmar_error)error {
    if (!error || !(_resuming || _keepsItself)) return YES;
    [self deliverEnd:FulmarError(NSURLErrorNetworkConnectionLost, @(fulmar_last_error()), _url)];
    return NO;
}

- (void)loadDidReceiveResponse:(NSHTTPURLResponse *)response {
    NSMutableDictionary *fields =
        [NSMutableDictionary dictionaryWithDictionary:response.allHeaderFields];
    // Only decoded bytes can be counted here, and they would not add up.
    if (FulmarHeader(fields, @"Content-Encoding")) FulmarRemoveHeader(fields, @"Content-Length");
    if (FulmarWantsCertificate(_url)) {
        FulmarRemoveHeader(fields, @"Alt-Svc");
        [fields setObject:@"clear" forKey:@"Alt-Svc"];
    }
    NSMutableData *lines = [NSMutableData data];
    for (NSString *name in fields) {
        fulmar_header line = {name.UTF8String, [[fields objectForKey:name] UTF8String]};
        [lines appendBytes:&line length:sizeof line];
    }
    // The system names its protocol only after the end.
    if (![self survives:fulmar_handover_response(_handover, FULMAR_PROTOCOL_NONE,
                                                 (uint16_t)response.statusCode, lines.bytes,
                                                 fields.count, &_skip)])
        return;
    fulmar_handover_waiting(_handover);
    if (!_resuming) [self deliverResponse:response];
}

- (void)loadDidReceiveData:(NSData *)data {
    NSUInteger skipped = (NSUInteger)MIN(_skip, (uint64_t)data.length);
    _skip -= skipped;
    if (skipped) data = [data subdataWithRange:NSMakeRange(skipped, data.length - skipped)];
    if (!data.length || ![self survives:fulmar_handover_received(_handover, data.length)]) return;
    fulmar_handover_waiting(_handover);
    [self deliverData:data];
}

- (void)loadDidReceiveChallenge:(NSURLAuthenticationChallenge *)challenge {
    if (_delegate) [self deliverChallenge:challenge];
    else [self cancel];
}

- (void)loadDidEndWithError:(NSError *)error {
    fulmar_error verdict = fulmar_handover_end(_handover, FulmarCodeOfError(error));
    _handover = NULL;
    if ([self survives:verdict]) [self deliverEnd:error];
}

@end
