// One attempt at a request, by HTTP/3 or by the system. It follows no redirect, and knows nothing
// of cookies and caches.
//
// An NSURLProtocol must speak to its client on the thread that started it. So a load belongs to the
// thread that made it, and brings events there from wherever they arise.

#import <Foundation/Foundation.h>
#import <fulmar.h>

@protocol FulmarLoadDelegate <NSObject>
- (void)loadDidReceiveResponse:(NSHTTPURLResponse *)response;
/// The bytes are decoded.
- (void)loadDidReceiveData:(NSData *)data;
- (void)loadDidReceiveChallenge:(NSURLAuthenticationChallenge *)challenge;
/// `error` is nil if the body was whole.
- (void)loadDidEndWithError:(NSError *)error;
@optional
/// The last event of a load that the system is to take over. The delegate now owns `handover`.
- (void)loadDidHandOver:(fulmar_handover *)handover;
@end

@interface FulmarLoad : NSObject {
    id<FulmarLoadDelegate> _delegate;
    NSThread *_thread;
    NSArray *_modes;
    NSLock *_lock;
    NSMutableData *_backlog;
}

/// The delegate is not retained, and must cancel the load before it goes.
- (instancetype)initWithDelegate:(id<FulmarLoadDelegate>)delegate;
- (void)start;
/// Nothing reaches the delegate afterwards.
- (void)cancel;

/// Calls `target` on the owner's thread, from any.
- (void)post:(SEL)selector to:(id)target with:(id)object;

// For subclasses, on any thread.
- (void)post:(SEL)selector with:(id)object;
- (void)postBytes:(const void *)bytes length:(NSUInteger)length;
/// Told, under a lock, when the owner's thread falls behind and when it has caught up.
- (void)setPaused:(BOOL)paused;

// For subclasses, on the owner's thread.
- (id<FulmarLoadDelegate>)delegate;
- (void)deliverResponse:(NSHTTPURLResponse *)response;
- (void)deliverData:(NSData *)data;
- (void)deliverChallenge:(NSURLAuthenticationChallenge *)challenge;
- (void)deliverEnd:(NSError *)error;

@end
