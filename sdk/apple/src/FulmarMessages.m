#import "FulmarMessages.h"

#import <arpa/inet.h>
#import <sys/utsname.h>

// In either direction, the first row that matches counts.
static const struct {
    fulmar_error ours;
    NSInteger theirs;
} codes[] = {
    {FULMAR_ERROR_INVALID, NSURLErrorBadURL},
    {FULMAR_ERROR_CANCELLED, NSURLErrorCancelled},
    {FULMAR_ERROR_CLOSED, NSURLErrorCancelled},
    {FULMAR_ERROR_DNS, NSURLErrorCannotFindHost},
    {FULMAR_ERROR_CONNECT, NSURLErrorCannotConnectToHost},
    {FULMAR_ERROR_CONNECT, NSURLErrorNotConnectedToInternet},
    {FULMAR_ERROR_REFUSED, NSURLErrorCannotConnectToHost},
    {FULMAR_ERROR_TIMEOUT, NSURLErrorTimedOut},
    {FULMAR_ERROR_CONNECT_TIMEOUT, NSURLErrorTimedOut},
    {FULMAR_ERROR_CERTIFICATE, NSURLErrorServerCertificateUntrusted},
    {FULMAR_ERROR_TLS, NSURLErrorSecureConnectionFailed},
    {FULMAR_ERROR_CONNECTION_LOST, NSURLErrorNetworkConnectionLost},
    {FULMAR_ERROR_RESET, NSURLErrorNetworkConnectionLost},
    {FULMAR_ERROR_CHANGED, NSURLErrorNetworkConnectionLost},
    {FULMAR_ERROR_PROTOCOL, NSURLErrorBadServerResponse},
    {FULMAR_ERROR_DECODE, FulmarErrorCannotDecodeContentData},
    {FULMAR_ERROR_BODY, FulmarErrorBodyStreamExhausted},
};

NSError *FulmarError(NSInteger code, NSString *message, NSURL *url) {
    NSMutableDictionary *info = [NSMutableDictionary dictionary];
    [info setValue:message forKey:NSLocalizedDescriptionKey];
    [info setValue:url forKey:@"NSErrorFailingURLKey"];
    [info setValue:url.absoluteString forKey:@"NSErrorFailingURLStringKey"];
    return [NSError errorWithDomain:NSURLErrorDomain code:code userInfo:info];
}

NSInteger FulmarURLErrorCode(fulmar_error code) {
    for (size_t i = 0; i < sizeof codes / sizeof *codes; i++)
        if (codes[i].ours == code) return codes[i].theirs;
    return NSURLErrorUnknown;
}

fulmar_error FulmarCodeOfError(NSError *error) {
    if (!error) return FULMAR_OK;
    for (size_t i = 0; i < sizeof codes / sizeof *codes; i++)
        if (codes[i].theirs == error.code && [error.domain isEqual:NSURLErrorDomain])
            return codes[i].ours;
    return FULMAR_ERROR_CONNECTION_LOST;
}

NSMutableDictionary *FulmarHeaderFields(const fulmar_header *lines, size_t count) {
    NSMutableDictionary *fields = [NSMutableDictionary dictionary];
    for (size_t i = 0; i < count; i++) {
        NSMutableArray *words = [NSMutableArray array];
        for (NSString *word in [@(lines[i].name) componentsSeparatedByString:@"-"])
            [words addObject:word.capitalizedString];
        NSString *name = [words componentsJoinedByString:@"-"];
        NSString *value = [NSString stringWithUTF8String:lines[i].value]
                              ?: [NSString stringWithCString:lines[i].value
                                                    encoding:NSISOLatin1StringEncoding];
        NSString *earlier = [fields objectForKey:name];
        [fields setObject:earlier ? [NSString stringWithFormat:@"%@, %@", earlier, value] : value
                   forKey:name];
    }
    return fields;
}

NSString *FulmarHeader(NSDictionary *fields, NSString *name) {
    for (NSString *key in fields.allKeys)
        if ([key caseInsensitiveCompare:name] == NSOrderedSame) return [fields objectForKey:key];
    return nil;
}

void FulmarRemoveHeader(NSMutableDictionary *fields, NSString *name) {
    for (NSString *key in fields.allKeys)
        if ([key caseInsensitiveCompare:name] == NSOrderedSame) [fields removeObjectForKey:key];
}

NSArray *FulmarHeaderList(NSString *value) {
    NSMutableArray *members = [NSMutableArray array];
    for (NSString *part in [value.lowercaseString componentsSeparatedByString:@","]) {
        NSString *member =
            [part stringByTrimmingCharactersInSet:NSCharacterSet.whitespaceCharacterSet];
        if (member.length) [members addObject:member];
    }
    return members;
}

NSString *FulmarCodingToAsk(NSString *accepted) {
    NSString *coding = accepted ? @"identity" : @"gzip";
    for (NSString *member in FulmarHeaderList(accepted)) {
        NSArray *weight = [member componentsSeparatedByString:@"q="];
        if (weight.count > 1 && [weight.lastObject doubleValue] == 0) continue;
        if ([member hasPrefix:@"gzip"]) return @"gzip";
        if (![member hasPrefix:@"identity"]) coding = nil;
    }
    return coding;
}

NSString *FulmarHostKey(NSString *host) {
    NSCharacterSet *ends = [NSCharacterSet characterSetWithCharactersInString:@".[]"];
    NSString *name = [host.lowercaseString stringByTrimmingCharactersInSet:ends] ?: @"";
    struct in6_addr address;
    char text[INET6_ADDRSTRLEN];
    if (inet_pton(AF_INET6, name.UTF8String, &address) != 1) return name;
    return @(inet_ntop(AF_INET6, &address, text, sizeof text));
}

NSHTTPURLResponse *FulmarResponse(NSURL *url, NSInteger status, NSDictionary *fields) {
    return [[[NSHTTPURLResponse alloc] initWithURL:url
                                        statusCode:status
                                       HTTPVersion:@"HTTP/1.1"
                                      headerFields:fields] autorelease];
}

static NSString *userAgent(void) {
    NSDictionary *app = NSBundle.mainBundle.infoDictionary;
    NSDictionary *stack = [NSBundle bundleWithIdentifier:@"com.apple.CFNetwork"].infoDictionary;
    NSString *name = [app objectForKey:@"CFBundleName"] ?: NSProcessInfo.processInfo.processName;
    name =
        [name stringByAddingPercentEncodingWithAllowedCharacters:NSCharacterSet
                                                                     .URLPathAllowedCharacterSet];
    struct utsname system = {0};
    uname(&system);
    return [NSString stringWithFormat:@"%@/%@ CFNetwork/%@ %s/%s", name,
                                      [app objectForKey:@"CFBundleVersion"] ?: @"0",
                                      [stack objectForKey:@"CFBundleVersion"] ?: @"0",
                                      system.sysname, system.release];
}

void FulmarAddDefaultHeaders(NSMutableURLRequest *request, NSDictionary *additional) {
    NSString *language = NSLocale.preferredLanguages.firstObject ?: @"*";
    NSDictionary *defaults =
        @{@"Accept" : @"*/*", @"Accept-Language" : language, @"User-Agent" : userAgent()};
    for (NSDictionary *fields in @[ additional ?: @{}, defaults ])
        for (NSString *name in fields)
            if (![request valueForHTTPHeaderField:name])
                [request setValue:[[fields objectForKey:name] description] forHTTPHeaderField:name];
}
