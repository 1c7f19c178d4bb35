// Feeds a body stream to a request, as fast as both allow. It lives on its load's thread.

#import <Foundation/Foundation.h>
#import <fulmar.h>

@interface FulmarUpload : NSObject <NSStreamDelegate> {
    NSInputStream *_stream;
    NSArray *_modes;
    fulmar_request *_request;
    NSMutableData *_copy;
    BOOL _open, _wanted, _exhausted, _whole;
    NSError *_error;
}

- (instancetype)initWithStream:(NSInputStream *)stream
                       request:(fulmar_request *)request
                         modes:(NSArray *)modes;
/// Answers on_writable. The stream is opened only now, so until then the system can take it.
- (void)writeMore;
- (void)close;

/// The whole body, if it has all been read and is at most 1 MB. A redirect may need it again.
@property(nonatomic, readonly) NSData *wholeBody;
/// Why it cancelled the request.
@property(nonatomic, readonly) NSError *error;

@end
