// Translation between Foundation's headers and errors and the C interface's.

#import <Foundation/Foundation.h>
#import <fulmar.h>

// GNUstep has no names for these.
enum { FulmarErrorCannotDecodeContentData = -1016, FulmarErrorBodyStreamExhausted = -1021 };

NSError *FulmarError(NSInteger code, NSString *message, NSURL *url);
NSInteger FulmarURLErrorCode(fulmar_error code);
fulmar_error FulmarCodeOfError(NSError *error);

/// Names get the letter case that Foundation gives them, and repeated ones are joined.
NSMutableDictionary *FulmarHeaderFields(const fulmar_header *lines, size_t count);
/// These two ignore letter case.
NSString *FulmarHeader(NSDictionary *fields, NSString *name);
void FulmarRemoveHeader(NSMutableDictionary *fields, NSString *name);
/// The members of a list header, in lower case.
NSArray *FulmarHeaderList(NSString *value);

/// The Accept-Encoding for HTTP/3, where only gzip is decoded, given the app's or nil. It is nil if
/// the app wants a coding and that is not among them.
NSString *FulmarCodingToAsk(NSString *accepted);
/// The same for every spelling of a name or an address.
NSString *FulmarHostKey(NSString *host);

NSHTTPURLResponse *FulmarResponse(NSURL *url, NSInteger status, NSDictionary *fields);
/// Adds the headers that the system would, given a session's HTTPAdditionalHeaders.
void FulmarAddDefaultHeaders(NSMutableURLRequest *request, NSDictionary *additional);
