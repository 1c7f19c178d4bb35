// Which requests stay with the system. Each reason is a word for the app, and nil is none.

#import <Fulmar/Fulmar.h>

/// Marks a request as taken even if it is an upload, or as left alone.
void FulmarSetHandles(BOOL handles, NSMutableURLRequest *request);

/// Why Fulmar must not take it.
NSString *FulmarBypassOfRequest(NSURLRequest *request, FulmarConfiguration *configuration);

/// The same for its task and delegates. `task` may be nil for an NSURLConnection.
NSString *FulmarBypassOfTask(NSURLSessionTask *task, NSString *host,
                             FulmarConfiguration *configuration);

/// Why HTTP/3 must not carry it, though its session's twin could. `task` may be nil.
NSString *FulmarBypassOfHTTP3(NSURLRequest *request, NSURLSessionTask *task);

/// Whether `info`, an app's Info.plist, has pins for `host` or a domain above it.
BOOL FulmarInfoPins(NSDictionary *info, NSString *host);
