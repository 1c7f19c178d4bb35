#import "FulmarCaching.h"
#import "FulmarMessages.h"

#import <time.h>

static NSArray *directives(NSDictionary *fields) {
    return FulmarHeaderList(FulmarHeader(fields, @"Cache-Control"));
}

// NAN if there is none, which fails every comparison.
static double maxAge(NSArray *directives) {
    for (NSString *directive in directives)
        if ([directive hasPrefix:@"max-age="]) return [directive substringFromIndex:8].doubleValue;
    return NAN;
}

static double date(NSDictionary *fields, NSString *name) {
    struct tm parts = {0};
    const char *text = FulmarHeader(fields, name).UTF8String;
    return text && strptime(text, "%a, %d %b %Y %H:%M:%S GMT", &parts) ? (double)timegm(&parts)
                                                                       : NAN;
}

// RFC 9111 §4.2.1.
static double lifetime(NSDictionary *fields) {
    double stated = maxAge(directives(fields));
    if (!isnan(stated)) return stated;
    if (FulmarHeader(fields, @"Expires")) return date(fields, @"Expires") - date(fields, @"Date");
    return (date(fields, @"Date") - date(fields, @"Last-Modified")) / 10;
}

static BOOL isPlainGet(NSURLRequest *request) {
    for (NSString *name in @[ @"Range", @"If-None-Match", @"If-Modified-Since", @"If-Match" ])
        if ([request valueForHTTPHeaderField:name]) return NO;
    return [request.HTTPMethod ?: @"GET" isEqual:@"GET"];
}

BOOL FulmarCacheApplies(NSCachedURLResponse *cached, NSURLRequest *request) {
    return [cached.response isKindOfClass:[NSHTTPURLResponse class]] && isPlainGet(request) &&
           request.cachePolicy != NSURLRequestReloadIgnoringLocalCacheData &&
           request.cachePolicy != NSURLRequestReloadIgnoringLocalAndRemoteCacheData;
}

// The request that a response was stored for is not known, so it can't be matched against Vary.
static BOOL varies(NSDictionary *fields) {
    NSArray *names = FulmarHeaderList(FulmarHeader(fields, @"Vary"));
    return names.count && ![names isEqual:@[ @"accept-encoding" ]];
}

BOOL FulmarCacheSatisfies(NSHTTPURLResponse *stored, NSURLRequest *request) {
    NSURLRequestCachePolicy policy = request.cachePolicy;
    if (policy == NSURLRequestReturnCacheDataElseLoad ||
        policy == NSURLRequestReturnCacheDataDontLoad)
        return YES;
    NSDictionary *fields = stored.allHeaderFields;
    NSArray *asked = directives(request.allHTTPHeaderFields);
    if (policy != NSURLRequestUseProtocolCachePolicy || varies(fields) ||
        [asked containsObject:@"no-cache"] || [directives(fields) containsObject:@"no-cache"])
        return NO;
    // The time of arrival is not stored either, so a Date in the future tells nothing.
    double resident = NSDate.date.timeIntervalSince1970 - date(fields, @"Date");
    double age = resident + MAX(FulmarHeader(fields, @"Age").doubleValue, 0);
    return resident > -60 && MAX(age, 0) < lifetime(fields) && !(MAX(age, 0) >= maxAge(asked));
}

BOOL FulmarCacheAddValidators(NSHTTPURLResponse *stored, NSMutableURLRequest *request) {
    NSDictionary *fields = stored.allHeaderFields;
    // A tag names one variant, and a date doesn't.
    NSString *tag = FulmarHeader(fields, @"ETag"),
             *modified = varies(fields) ? nil : FulmarHeader(fields, @"Last-Modified");
    if (tag) [request setValue:tag forHTTPHeaderField:@"If-None-Match"];
    if (modified) [request setValue:modified forHTTPHeaderField:@"If-Modified-Since"];
    return tag || modified;
}

NSHTTPURLResponse *FulmarCacheRefreshed(NSHTTPURLResponse *stored, NSHTTPURLResponse *news) {
    NSMutableDictionary *fields =
        [NSMutableDictionary dictionaryWithDictionary:stored.allHeaderFields];
    NSMutableDictionary *changes =
        [NSMutableDictionary dictionaryWithDictionary:news.allHeaderFields];
    FulmarRemoveHeader(changes, @"Content-Length");
    FulmarRemoveHeader(changes, @"Content-Encoding");
    for (NSString *name in [changes.allKeys arrayByAddingObject:@"Age"])
        FulmarRemoveHeader(fields, name);
    [fields addEntriesFromDictionary:changes];
    return FulmarResponse(news.URL, stored.statusCode, fields);
}

NSURLCacheStoragePolicy FulmarCacheStoragePolicy(NSHTTPURLResponse *response,
                                                 NSURLRequest *request) {
    BOOL storable = isPlainGet(request) &&
                    [@[ @200, @203, @204, @404, @410 ] containsObject:@(response.statusCode)] &&
                    ![directives(response.allHeaderFields) containsObject:@"no-store"] &&
                    ![directives(request.allHTTPHeaderFields) containsObject:@"no-store"];
    return storable ? NSURLCacheStorageAllowed : NSURLCacheStorageNotAllowed;
}
