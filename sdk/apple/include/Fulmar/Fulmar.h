// Fulmar for NSURLSession. docs/apple.md is its manual.

#import <Foundation/Foundation.h>

#ifndef NS_SWIFT_NAME
#define NS_SWIFT_NAME(name)
#endif

@class NSURLSessionConfiguration;

NS_ASSUME_NONNULL_BEGIN

// clang-format off
/// Which protocols an origin is reached by.
typedef NS_ENUM(NSInteger, FulmarMode) {
    /// The system's stack, until Alt-Svc or stored state says that HTTP/3 is there.
    FulmarModeDiscover,
    /// HTTP/3 at once, raced against TCP, with fallback.
    FulmarModeHTTP3 NS_SWIFT_NAME(http3),
    /// HTTP/3, with no fallback.
    FulmarModeHTTP3Only NS_SWIFT_NAME(http3Only),
    /// The system's stack.
    FulmarModeSystem,
};

/// How cellular is used beside Wi-Fi.
typedef NS_ENUM(NSInteger, FulmarMultipath) {
    /// Only while the Wi-Fi has failed.
    FulmarMultipathHandover,
    /// Also for whatever is overdue on the Wi-Fi.
    FulmarMultipathInteractive,
    /// Both at once, wherever that is quicker.
    FulmarMultipathAggregate,
};
// clang-format on

/// Its methods are called on any thread, several at once. They must be quick, and must not call
/// Fulmar.
@protocol FulmarDelegate <NSObject>
@optional

/// The hook for pins. It is asked after the system has trusted a chain (DER, the server's own
/// first), for each connection: Fulmar's, and those of requests that it hands back to the system.
/// It is not asked about a request that Fulmar does not take, such as an upload.
- (BOOL)fulmarShouldTrustCertificates:(NSArray<NSData *> *)chain
                              forHost:(NSString *)host NS_SWIFT_NAME(fulmarShouldTrust(_:host:));

/// Takes each request's record, which tells its protocol and timings.
- (void)fulmarDidRecord:(NSDictionary<NSString *, id> *)record NS_SWIFT_NAME(fulmarDidRecord(_:));

/// Says why a request stays with the system, and so has no record. The manual lists the reasons.
/// The system may offer one request several times.
- (void)fulmarDidBypassRequest:(NSURLRequest *)request
                        reason:(NSString *)reason NS_SWIFT_NAME(fulmarDidBypass(_:reason:));

@end

/// Settings for the whole process.
@interface FulmarConfiguration : NSObject <NSCopying> {
@private
    NSMutableArray *_origins;
    NSURL *_stateDirectory;
    NSString *_initialPolicy;
    NSArray *_extraRoots;
    id<FulmarDelegate> _delegate;
    BOOL _handlesUploads;
    NSMutableSet *_skippedHosts;
    NSURL *_relay;
    NSArray *_relayHosts;
    NSString *_relayToken;
    NSString *_meteredInterface;
    FulmarMultipath _multipath;
    uint64_t _meteredBudget;
}

/// Says that https://host:port speaks HTTP/3, so that its first request can use it.
- (void)addHintForHost:(NSString *)host port:(uint16_t)port NS_SWIFT_NAME(hint(host:port:));

- (void)setMode:(FulmarMode)mode
        forHost:(NSString *)host
           port:(uint16_t)port NS_SWIFT_NAME(setMode(_:host:port:));

/// Reaches `hosts` through the edge at `url`, unless they are hinted or known to be Fulmar edges.
/// Each is a name, "*." and a name for all below that, or "*" for all. The system still does their
/// TLS. Before iOS 17 and macOS 14 only `localProxy` leads to the relay.
- (void)setRelay:(NSURL *)url
           hosts:(NSArray<NSString *> *)hosts
           token:(nullable NSString *)token NS_SWIFT_NAME(setRelay(_:hosts:token:));

/// Lets HTTP/3 use a second interface for at most `budget` bytes. With nil that is "pdp_ip0", an
/// iPhone's cellular data.
- (void)setMultipath:(FulmarMultipath)mode
              budget:(uint64_t)budget
           interface:(nullable NSString *)name NS_SWIFT_NAME(setMultipath(_:budget:interface:));

/// Leaves this host's certificate to the system's trust and `fulmarShouldTrust`, and asks no
/// delegate of a session, task or connection about it. Fulmar then also takes the requests whose
/// delegate it can't ask: an NSURLConnection's, and those of a task with a delegate of its own.
- (void)skipDelegateTrustForHost:(NSString *)host NS_SWIFT_NAME(skipDelegateTrust(host:));

/// Where to keep what is learnt. The default is "Fulmar" in the app's caches. With nil, nowhere.
@property(nonatomic, copy, nullable) NSURL *stateDirectory;

/// The JSON policy that holds until one is set, now or in an earlier run.
@property(nonatomic, copy, nullable) NSString *initialPolicy;

/// Roots (DER) to trust besides the system's.
@property(nonatomic, copy) NSArray<NSData *> *extraRoots;

/// Whether to take POST, PUT, PATCH and any request with a body. The default is NO, since an
/// NSURLProtocol can't report upload progress.
@property(nonatomic) BOOL handlesUploads;

/// It is retained.
@property(nonatomic, strong, nullable) id<FulmarDelegate> delegate;

@end

/// An HTTP proxy on 127.0.0.1 that takes CONNECT. It leads through the relay where that serves, and
/// directly elsewhere.
@interface FulmarLocalProxy : NSObject {
@private
    uint16_t _port;
    NSString *_secret;
}

@property(nonatomic, readonly) uint16_t port;

/// What it asks for, since other apps can reach loopback: the password, with any user name.
@property(nonatomic, readonly) NSString *secret;

@end

/// Loads https requests over HTTP/3 where that is better, and through the system where it is not.
@interface FulmarURLProtocol : NSURLProtocol {
@private
    id _fulmarTask;
}

/// Applies a copy of the settings to later requests. Without this call the defaults hold. If it
/// fails, the earlier settings stay.
+ (BOOL)startWithConfiguration:(FulmarConfiguration *)configuration
                         error:(NSError *_Nullable *_Nullable)error NS_SWIFT_NAME(start(with:));

/// While off, later requests go to the system untouched.
+ (void)setEnabled:(BOOL)enabled;

/// While on, later requests spend no bytes on copies and repair. Low Data Mode does this too.
+ (void)setDataSaver:(BOOL)on;

/// Replaces the JSON policy. A bad one is refused, and the old one stays.
+ (BOOL)setPolicy:(NSString *)json error:(NSError *_Nullable *_Nullable)error;

/// For a web view, or a session that Fulmar leaves alone. It is nil without a relay, and ends when
/// `startWithConfiguration:error:` is called again.
+ (nullable FulmarLocalProxy *)localProxy;

/// The bytes that have crossed the second interface since the start, both ways.
+ (uint64_t)meteredBytes;

/// YES takes this request even if it is an upload. NO leaves it to the system untouched.
+ (void)setHandles:(BOOL)handles
           request:(NSMutableURLRequest *)request NS_SWIFT_NAME(setHandles(_:request:));

@end

@interface FulmarURLProtocol (Session)

/// Adds Fulmar to a session's configuration, after any protocols of the app's own. It does nothing
/// to one for the background.
+ (void)installInSessionConfiguration:(NSURLSessionConfiguration *)configuration
    NS_SWIFT_NAME(install(in:));

@end

NS_ASSUME_NONNULL_END
