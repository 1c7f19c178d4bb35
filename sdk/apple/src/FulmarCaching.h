// NSURLCache stores and finds responses, and leaves RFC 9111's rules to the protocol.

#import <Foundation/Foundation.h>

/// Whether a stored response has any bearing on this request.
BOOL FulmarCacheApplies(NSCachedURLResponse *cached, NSURLRequest *request);
/// Whether it is the answer, without the server being asked.
BOOL FulmarCacheSatisfies(NSHTTPURLResponse *stored, NSURLRequest *request);
/// Adds the headers that ask whether it still holds. Returns NO if it has no validator.
BOOL FulmarCacheAddValidators(NSHTTPURLResponse *stored, NSMutableURLRequest *request);
/// The stored head, updated by a 304.
NSHTTPURLResponse *FulmarCacheRefreshed(NSHTTPURLResponse *stored, NSHTTPURLResponse *news);
NSURLCacheStoragePolicy FulmarCacheStoragePolicy(NSHTTPURLResponse *response,
                                                 NSURLRequest *request);
