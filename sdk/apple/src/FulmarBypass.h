// Which requests stay with the system. Each reason is a word for the app, and nil is none.

#import <Fulmar/Fulmar.h>

/// Marks a request as taken even if it is an upload, or as left alone.
void FulmarSetHandles(BOOL handles, NSMutableURLRequest *request);

NSString *FulmarBypassOfRequest(NSURLRequest *request, FulmarConfiguration *configuration);

/// What the request's session and delegates stand in the way of. `task` is nil for an
/// NSURLConnection.
NSString *FulmarBypassOfTask(NSURLSessionTask *task, NSString *host,
                             FulmarConfiguration *configuration);

/// Whether `info`, an app's Info.plist, has pins for `host` or a domain above it.
BOOL FulmarInfoPins(NSDictionary *info, NSString *host);
