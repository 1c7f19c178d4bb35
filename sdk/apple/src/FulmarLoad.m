#import "FulmarLoad.h"

// More would only cost memory, and less would cost a pause on every fast link.
static const NSUInteger maxBacklog = 512 * 1024;

@implementation FulmarLoad

- (instancetype)initWithDelegate:(id<FulmarLoadDelegate>)delegate {
    if (!(self = [super init])) return nil;
    _delegate = delegate;
    _thread = [NSThread.currentThread retain];
    // A synchronous load runs its loop in a mode of its own.
    NSString *mode = NSRunLoop.currentRunLoop.currentMode;
    _modes =
        [[NSArray alloc] initWithObjects:NSDefaultRunLoopMode,
                                         [mode isEqual:NSDefaultRunLoopMode] ? nil : mode, nil];
    _lock = [NSLock new];
    return self;
}

- (void)dealloc {
    [_thread release];
    [_modes release];
    [_lock release];
    [_backlog release];
    [super dealloc];
}

- (void)start {
    [self doesNotRecognizeSelector:_cmd];
}

- (void)cancel {
    _delegate = nil;
}

- (void)post:(SEL)selector to:(id)target with:(id)object {
    if (!_thread.isFinished)
        [target performSelector:selector
                       onThread:_thread
                     withObject:object
                  waitUntilDone:NO
                          modes:_modes];
}

- (void)post:(SEL)selector with:(id)object {
    [self post:selector to:self with:object];
}

- (void)postBytes:(const void *)bytes length:(NSUInteger)length {
    [_lock lock];
    BOOL first = !_backlog, wasFull = _backlog.length >= maxBacklog;
    if (first) _backlog = [NSMutableData new];
    [_backlog appendBytes:bytes length:length];
    if (!wasFull && _backlog.length >= maxBacklog) [self setPaused:YES];
    [_lock unlock];
    if (first) [self post:@selector(drain) with:nil];
}

- (void)drain {
    [_lock lock];
    NSData *data = [_backlog autorelease];
    _backlog = nil;
    if (data.length >= maxBacklog) [self setPaused:NO];
    [_lock unlock];
    [self deliverData:data];
}

- (void)setPaused:(BOOL)paused {
}

// What the delegate's own client does may release it.
- (id<FulmarLoadDelegate>)delegate {
    return [[_delegate retain] autorelease];
}

- (void)deliverResponse:(NSHTTPURLResponse *)response {
    [self.delegate loadDidReceiveResponse:response];
}

- (void)deliverData:(NSData *)data {
    [self.delegate loadDidReceiveData:data];
}

- (void)deliverChallenge:(NSURLAuthenticationChallenge *)challenge {
    [self.delegate loadDidReceiveChallenge:challenge];
}

- (void)deliverEnd:(NSError *)error {
    id<FulmarLoadDelegate> delegate = self.delegate;
    [[[self retain] autorelease] cancel];
    [delegate loadDidEndWithError:error];
}

@end
