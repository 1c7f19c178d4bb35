#import "FulmarUpload.h"
#import "FulmarMessages.h"

static const NSUInteger pieceSize = 64 * 1024, maxCopy = 1024 * 1024;

@implementation FulmarUpload

@synthesize error = _error;

- (instancetype)initWithStream:(NSInputStream *)stream
                       request:(fulmar_request *)request
                         modes:(NSArray *)modes {
    if (!(self = [super init])) return nil;
    _stream = [stream retain];
    _modes = [modes retain];
    _request = request;
    _copy = [NSMutableData new];
    return self;
}

- (void)dealloc {
    [_stream release];
    [_modes release];
    [_copy release];
    [_error release];
    [super dealloc];
}

- (NSData *)wholeBody {
    return _whole ? _copy : nil;
}

- (void)writeMore {
    if (!_request) return;
    _wanted = YES;
    if (!_open) {
        _open = YES;
        _stream.delegate = self;
        for (NSString *mode in _modes)
            [_stream scheduleInRunLoop:NSRunLoop.currentRunLoop forMode:mode];
        [_stream open];
    }
    [self pump];
}

- (void)stream:(NSStream *)stream handleEvent:(NSStreamEvent)event {
    if (event == NSStreamEventEndEncountered) _exhausted = YES;
    [self pump];
}

- (void)pump {
    if (!_request || !_wanted) return;
    NSMutableData *piece = [NSMutableData dataWithLength:pieceSize];
    NSUInteger filled = 0;
    NSInteger count = 1;
    while (count > 0 && filled < pieceSize && _stream.hasBytesAvailable) {
        count = [_stream read:(uint8_t *)piece.mutableBytes + filled maxLength:pieceSize - filled];
        filled += count > 0 ? (NSUInteger)count : 0;
    }
    if (count < 0 || _stream.streamStatus == NSStreamStatusError) {
        _error = [_stream.streamError
                      ?: FulmarError(FulmarErrorBodyStreamExhausted, @"cannot read the body stream",
                                     nil) retain];
        fulmar_request_cancel(_request);
        [self close];
        return;
    }
    _whole = count == 0 ||
             (filled < pieceSize && (_exhausted || _stream.streamStatus == NSStreamStatusAtEnd));
    if (!filled && !_whole) return;

    [_copy appendBytes:piece.bytes length:filled];
    if (_copy.length > maxCopy) {
        [_copy release];
        _copy = nil;
    }
    _wanted = NO;
    fulmar_request_write(_request, piece.bytes, filled, _whole);
    if (_whole) [self close];
}

- (void)close {
    _request = NULL;
    if (!_open) return;
    _open = NO;
    _stream.delegate = nil;
    for (NSString *mode in _modes)
        [_stream removeFromRunLoop:NSRunLoop.currentRunLoop forMode:mode];
    [_stream close];
}

@end
