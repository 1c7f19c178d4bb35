#import "FulmarBypass.h"
#import "FulmarCaller.h"
#import "FulmarClientCertificates.h"
#import "FulmarConfiguration.h"
#import "FulmarMessages.h"
#import "FulmarNetwork.h"

static NSString *const handlesKey = @"dev.fulmar.handles";

void FulmarSetHandles(BOOL handles, NSMutableURLRequest *request) {
    [NSURLProtocol setProperty:@(handles) forKey:handlesKey inRequest:request];
}

// Nil on a system that is older than the setting.
static id setting(id owner, NSString *name) {
    return [owner respondsToSelector:NSSelectorFromString(name)] ? [owner valueForKey:name] : nil;
}

// A request and a session's configuration have the same names for these.
static BOOL limitsNetworks(id owner) {
    for (NSString *name in @[
             @"allowsCellularAccess", @"allowsExpensiveNetworkAccess",
             @"allowsConstrainedNetworkAccess"
         ])
        if (![setting(owner, name) ?: @1 boolValue]) return YES;
    return [setting(owner, @"requiresDNSSECValidation") boolValue];
}

static BOOL isUpload(NSURLRequest *request) {
    // An upload task's body is not in its request.
    return request.HTTPBody || request.HTTPBodyStream ||
           [@[ @"POST", @"PUT", @"PATCH" ] containsObject:request.HTTPMethod ?: @""];
}

NSString *FulmarBypassOfRequest(NSURLRequest *request, FulmarConfiguration *configuration) {
    NSNumber *wish = [NSURLProtocol propertyForKey:handlesKey inRequest:request];
    NSURL *url = request.URL;
    if (wish && !wish.boolValue) return @"opted-out";
    if (![url.scheme.lowercaseString isEqual:@"https"] || !url.host.length || url.user ||
        [request valueForHTTPHeaderField:@"Upgrade"])
        return @"unsupported";
    if (isUpload(request) && !wish && !configuration.handlesUploads) return @"upload";
    return FulmarInfoPins(NSBundle.mainBundle.infoDictionary, url.host) ? @"pinned-domain" : nil;
}

NSString *FulmarBypassOfTask(NSURLSessionTask *task, NSString *host,
                             FulmarConfiguration *configuration) {
    BOOL skips = [configuration skipsDelegatesForHost:host];
    if (!task.taskIdentifier) return skips ? nil : @"hidden-delegate";
    if (!FulmarTaskFetches(task)) return @"unsupported";
    if (!FulmarSessionOfTask(task)) return @"hidden-delegate";
    // The system documents no order among the methods of two delegates.
    return !skips && FulmarAnswersChallenges(task.delegate) ? @"task-delegate" : nil;
}

// The default is asked for, since it has changed between systems.
static BOOL barsTLS13(NSURLSessionConfiguration *settings) {
    unsigned most = settings.TLSMaximumSupportedProtocolVersion;
    return most < 0x0304 && most != NSURLSessionConfiguration.defaultSessionConfiguration
                                        .TLSMaximumSupportedProtocolVersion;
}

NSString *FulmarBypassOfHTTP3(NSURLRequest *request, NSURLSessionTask *task) {
    NSURLSessionConfiguration *settings =
        [FulmarSession sessionFor:FulmarSessionOfTask(task)].settings;
    if (!FulmarCodingToAsk([request valueForHTTPHeaderField:@"Accept-Encoding"])) return @"coding";
    if (limitsNetworks(request) || limitsNetworks(settings)) return @"network-limits";
    if (barsTLS13(settings)) return @"tls-version";
    if (FulmarWantsCertificate(request.URL)) return @"client-certificate";
    if (settings.connectionProxyDictionary.count ||
        [setting(settings, @"proxyConfigurations") count] || FulmarPlatformHasProxy(request.URL))
        return @"proxy";
    return FulmarNetwork.shared.isOffline ? @"offline" : nil;
}

BOOL FulmarInfoPins(NSDictionary *info, NSString *host) {
    // With a dot before each, so that a suffix is made of whole labels.
    NSString *name = [@"." stringByAppendingString:FulmarHostKey(host)];
    for (NSString *domain in
         [[info objectForKey:@"NSAppTransportSecurity"] objectForKey:@"NSPinnedDomains"])
        if ([name hasSuffix:[@"." stringByAppendingString:FulmarHostKey(domain)]]) return YES;
    return NO;
}
