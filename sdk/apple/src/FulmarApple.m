// The only file that needs Apple's SDK: SecTrust, proxies and the path monitor. It decides nothing.

#import "FulmarPlatform.h"

#import <CFNetwork/CFNetwork.h>
#import <Network/Network.h>
#import <Security/Security.h>

// Network.h leaves it out.
#if __has_include(<Network/NSURLSession+Network.h>)
#import <Network/NSURLSession+Network.h>
#endif

static CFArrayRef certificatesOf(NSArray *chain) {
    NSMutableArray *certificates = [NSMutableArray array];
    for (NSData *der in chain) {
        SecCertificateRef certificate = SecCertificateCreateWithData(NULL, (CFDataRef)der);
        if (!certificate) return NULL;
        [certificates addObject:CFBridgingRelease(certificate)];
    }
    return (CFArrayRef)certificates;
}

id FulmarPlatformTrust(NSArray *chain, NSString *host) {
    CFArrayRef certificates = certificatesOf(chain);
    id policy = CFBridgingRelease(SecPolicyCreateSSL(true, (CFStringRef)host));
    SecTrustRef trust = NULL;
    if (!certificates || SecTrustCreateWithCertificates(certificates, (CFTypeRef)policy, &trust))
        return nil;
    return CFBridgingRelease(trust);
}

NSArray *FulmarPlatformVerify(id object, NSArray *roots) {
    SecTrustRef trust = (SecTrustRef)object;
    if (roots.count) {
        SecTrustSetAnchorCertificates(trust, certificatesOf(roots));
        SecTrustSetAnchorCertificatesOnly(trust, false);
    }
    if (!SecTrustEvaluateWithError(trust, NULL)) return nil;
    NSMutableArray *path = [NSMutableArray array];
    for (id certificate in (NSArray *)CFBridgingRelease(SecTrustCopyCertificateChain(trust)))
        [path addObject:CFBridgingRelease(SecCertificateCopyData((SecCertificateRef)certificate))];
    return path;
}

BOOL FulmarPlatformHasProxy(NSURL *url) {
    id settings = CFBridgingRelease(CFNetworkCopySystemProxySettings());
    if (!settings) return NO;
    NSArray *proxies =
        CFBridgingRelease(CFNetworkCopyProxiesForURL((CFURLRef)url, (CFDictionaryRef)settings));
    id type = [proxies.firstObject objectForKey:(id)kCFProxyTypeKey];
    return type && ![type isEqual:(id)kCFProxyTypeNone];
}

void FulmarPlatformUseProxy(NSURLSessionConfiguration *settings, FulmarLocalProxy *proxy) {
#if __has_include(<Network/NSURLSession+Network.h>)
    if (@available(iOS 17, macOS 14, *)) {
        const char *port = @(proxy.port).stringValue.UTF8String;
        nw_endpoint_t address = nw_endpoint_create_host("127.0.0.1", port);
        nw_proxy_config_t way = nw_proxy_config_create_http_connect(address, NULL);
        nw_proxy_config_set_username_and_password(way, "any", proxy.secret.UTF8String);
        // A suspended app loses its listening socket.
        nw_proxy_config_set_failover_allowed(way, true);
        settings.proxyConfigurations = @[ way ];
        nw_release(way);
        nw_release(address);
    }
#endif
}

static fulmar_network kindOf(nw_path_t path) {
    if (nw_path_uses_interface_type(path, nw_interface_type_other)) return FULMAR_NETWORK_VPN;
    if (nw_path_uses_interface_type(path, nw_interface_type_wifi)) return FULMAR_NETWORK_WIFI;
    if (nw_path_uses_interface_type(path, nw_interface_type_wired)) return FULMAR_NETWORK_ETHERNET;
    BOOL cellular = nw_path_uses_interface_type(path, nw_interface_type_cellular);
    return cellular ? FULMAR_NETWORK_CELLULAR : FULMAR_NETWORK_UNKNOWN;
}

static void report(nw_path_t path, id<FulmarPathListener> listener) {
    if (nw_path_get_status(path) != nw_path_status_satisfied) return [listener pathLost];
    NSMutableArray *names = [NSMutableArray array], *gateways = [NSMutableArray array];
    nw_path_enumerate_interfaces(path, ^bool(nw_interface_t first) {
        [names addObject:@(nw_interface_get_name(first))];
        return false;
    });
    nw_path_enumerate_gateways(path, ^bool(nw_endpoint_t gateway) {
        char *address = nw_endpoint_copy_address_string(gateway);
        if (address) [gateways addObject:@(address)];
        free(address);
        return true;
    });
    [listener pathFound:kindOf(path)
              interface:names.firstObject
               gateways:gateways
            constrained:nw_path_is_constrained(path)];
}

static void watch(nw_path_monitor_t monitor, nw_path_monitor_update_handler_t handler) {
    nw_path_monitor_set_queue(
        monitor,
        dispatch_queue_create("dev.fulmar.path", DISPATCH_QUEUE_SERIAL_WITH_AUTORELEASE_POOL));
    nw_path_monitor_set_update_handler(monitor, handler);
    nw_path_monitor_start(monitor);
}

void FulmarPlatformWatchPath(id<FulmarPathListener> listener) {
    watch(nw_path_monitor_create(), ^(nw_path_t path) {
        report(path, listener);
    });
    // Low Data Mode is set for each interface.
    watch(nw_path_monitor_create_with_type(nw_interface_type_cellular), ^(nw_path_t path) {
        [listener cellularIsConstrained:nw_path_is_constrained(path)];
    });
}
