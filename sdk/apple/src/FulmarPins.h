// Whether the app checks a server's certificate in a place that Fulmar can't ask.

#import <Fulmar/Fulmar.h>

/// Whether a delegate of this NSURLSessionTask may judge the trust of `host`. `task` is nil for an
/// NSURLConnection. Where the delegates can't be seen, they may.
BOOL FulmarDelegateMayPin(id task, NSString *host, FulmarConfiguration *configuration);

/// Whether `info`, an app's Info.plist, has pins for `host` or a domain above it.
BOOL FulmarInfoPins(NSDictionary *info, NSString *host);
