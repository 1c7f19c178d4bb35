#import "FulmarCoreLoad.h"
#import "FulmarMessages.h"

#import <zlib.h>

// The idle timeout is counted in ticks, so that a suspension of any length costs only one.
static const int ticksPerTimeout = 8;

@interface FulmarCoreLoad ()
- (NSURL *)URL;
- (void)leaveGate;
@end

// The request retains the load, until its last callback.

static void onResponse(void *user, fulmar_request *request, const fulmar_response *response) {
    @autoreleasepool {
        FulmarCoreLoad *load = user;
        NSDictionary *fields = FulmarHeaderFields(response->headers, response->header_count);
        [load post:@selector(deliverResponse:)
              with:FulmarResponse(load.URL, response->status, fields)];
    }
}

static void onData(void *user, fulmar_request *request, const uint8_t *data, size_t size) {
    @autoreleasepool {
        [(FulmarCoreLoad *)user postBytes:data length:size];
    }
}

static void onWritable(void *user, fulmar_request *request) {
    @autoreleasepool {
        [(FulmarCoreLoad *)user post:@selector(writeMore) with:nil];
    }
}

static void onEnd(void *user, fulmar_request *request, const fulmar_outcome *outcome) {
    @autoreleasepool {
        FulmarCoreLoad *load = [(id)user autorelease];
        [load leaveGate];
        fulmar_handover *handover = fulmar_request_take_handover(request);
        NSError *error =
            FulmarError(FulmarURLErrorCode(outcome->error), @(outcome->message), load.URL);
        if (handover) [load post:@selector(handOver:) with:[NSValue valueWithPointer:handover]];
        else [load post:@selector(deliverEnd:) with:outcome->error ? error : nil];
    }
}

@implementation FulmarCoreLoad

- (instancetype)initWithRequest:(NSURLRequest *)request
                         caller:(FulmarCaller *)caller
                         engine:(FulmarEngine *)engine
                       delegate:(id<FulmarLoadDelegate>)delegate {
    if (!(self = [super initWithDelegate:delegate])) return nil;
    _request = [request retain];
    _caller = [caller retain];
    _engine = [engine retain];
    return self;
}

- (void)dealloc {
    if (_inflater) inflateEnd(_inflater);
    free(_inflater);
    fulmar_request_free(_handle);
    [self leaveGate];
    [_caller release];
    [_upload release];
    [_request release];
    [_engine release];
    [super dealloc];
}

- (NSURL *)URL {
    return _request.URL;
}

- (NSData *)streamedBody {
    return _upload.wholeBody;
}

- (void)start {
    if (_request.timeoutInterval > 0) {
        NSTimeInterval tick = _request.timeoutInterval / ticksPerTimeout;
        _timer = [NSTimer timerWithTimeInterval:tick
                                         target:self
                                       selector:@selector(tick:)
                                       userInfo:nil
                                        repeats:YES];
        for (NSString *mode in _modes) [NSRunLoop.currentRunLoop addTimer:_timer forMode:mode];
    }
    if ([_engine.gate admit:_caller toClient:_engine.client waiting:NO]) return [self send];
    [_caller.session.queue addOperationWithBlock:^{
        if ([_engine.gate admit:_caller toClient:_engine.client waiting:YES])
            [self post:@selector(send) with:nil];
    }];
}

- (void)leaveGate {
    [_engine.gate dismiss:_caller];
}

- (void)send {
    static const fulmar_callbacks callbacks = {
        sizeof callbacks, onResponse, onData, onWritable, onEnd, onEnd, onEnd,
    };
    if (!_delegate) return [self leaveGate];
    [self retain];
    fulmar_error error = [self prepare] ?: fulmar_request_start(_handle, &callbacks, self);
    if (!error) return;
    [self post:@selector(deliverEnd:)
          with:FulmarError(FulmarURLErrorCode(error), @(fulmar_last_error()), self.URL)];
    [self release];
}

- (fulmar_error)prepare {
    const char *method = _request.HTTPMethod.UTF8String ?: "GET";
    fulmar_error error =
        fulmar_request_new(_engine.client, method, self.URL.absoluteString.UTF8String, &_handle);
    if (error) return error;
    fulmar_request_set_max_redirects(_handle, 0);
    fulmar_request_set_stall_timeout(_handle, 0);

    NSMutableDictionary *fields =
        [NSMutableDictionary dictionaryWithDictionary:_request.allHTTPHeaderFields ?: @{}];
    NSString *accepted = FulmarHeader(fields, @"Accept-Encoding");
    NSString *coding = FulmarHeader(fields, @"Range") ? nil : FulmarCodingToAsk(accepted);
    FulmarRemoveHeader(fields, @"Accept-Encoding");
    [fields setObject:coding ?: @"identity" forKey:@"Accept-Encoding"];
    for (NSString *name in fields)
        error = error
                    ?: fulmar_request_add_header(_handle, name.UTF8String,
                                                 [[fields objectForKey:name] UTF8String]);

    NSData *body = _request.HTTPBody;
    if (body) return error ?: fulmar_request_set_body(_handle, body.bytes, body.length);
    if (!_request.HTTPBodyStream) return error;
    _upload = [[FulmarUpload alloc] initWithStream:_request.HTTPBodyStream
                                           request:_handle
                                             modes:_modes];
    return error ?: fulmar_request_set_body_stream(_handle, -1);
}

- (void)cancel {
    [super cancel];
    if (_handle) fulmar_request_cancel(_handle);
    [_upload close];
    NSTimer *timer = _timer;
    _timer = nil;
    [timer invalidate];
}

- (void)setPaused:(BOOL)paused {
    (paused ? fulmar_request_pause : fulmar_request_resume)(_handle);
}

- (void)tick:(NSTimer *)timer {
    if (++_quietTicks > ticksPerTimeout)
        [self deliverEnd:FulmarError(NSURLErrorTimedOut, @"The request timed out.", self.URL)];
}

- (void)writeMore {
    _quietTicks = 0;
    [_upload writeMore];
}

- (void)deliverResponse:(NSHTTPURLResponse *)response {
    _quietTicks = 0;
    NSArray *codings =
        FulmarHeaderList(FulmarHeader(response.allHeaderFields, @"Content-Encoding"));
    if ([codings isEqual:@[ @"gzip" ]]) {
        _inflater = calloc(1, sizeof *_inflater);
        // If this fails, so does the first inflate.
        inflateInit2(_inflater, 16 + MAX_WBITS);
        // Or expectedContentLength would promise the coded size.
        NSMutableDictionary *fields =
            [NSMutableDictionary dictionaryWithDictionary:response.allHeaderFields];
        FulmarRemoveHeader(fields, @"Content-Length");
        response = FulmarResponse(self.URL, response.statusCode, fields);
    }
    [super deliverResponse:response];
}

- (void)deliverData:(NSData *)data {
    _quietTicks = 0;
    if (_inflater) [self inflate:data];
    else [super deliverData:data];
}

- (void)inflate:(NSData *)data {
    static const uInt pieceSize = 128 * 1024;
    _inflater->next_in = (Bytef *)data.bytes;
    _inflater->avail_in = (uInt)data.length;
    do {
        @autoreleasepool {
            NSMutableData *piece = [NSMutableData dataWithLength:pieceSize];
            _inflater->next_out = piece.mutableBytes;
            _inflater->avail_out = pieceSize;
            int status = inflate(_inflater, Z_NO_FLUSH);
            if (status == Z_BUF_ERROR) return;
            if (status != Z_OK && status != Z_STREAM_END)
                return [self deliverEnd:[self decodingError]];
            _midMember = status == Z_OK;
            if (!_midMember) inflateReset(_inflater);
            piece.length = pieceSize - _inflater->avail_out;
            if (piece.length) [super deliverData:piece];
        }
    } while (_delegate && (_inflater->avail_in || !_inflater->avail_out));
}

- (NSError *)decodingError {
    return FulmarError(FulmarErrorCannotDecodeContentData, @"the response's gzip coding is damaged",
                       self.URL);
}

- (void)deliverEnd:(NSError *)error {
    [super deliverEnd:_upload.error ?: error ?: _midMember ? [self decodingError] : nil];
}

- (void)handOver:(NSValue *)pointer {
    fulmar_handover *handover = pointer.pointerValue;
    id<FulmarLoadDelegate> delegate = self.delegate;
    // The system decodes whatever it receives, so it can't fetch the rest of a coded body.
    if (delegate && !_inflater) {
        [self cancel];
        return [delegate loadDidHandOver:handover];
    }
    fulmar_handover_end(handover, delegate ? FULMAR_ERROR_CONNECTION_LOST : FULMAR_ERROR_CANCELLED);
    [self deliverEnd:FulmarError(NSURLErrorNetworkConnectionLost,
                                 @"The network connection was lost.", self.URL)];
}

@end
