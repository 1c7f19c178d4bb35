// What the rest of Fulmar asks of the app's settings.

#import <Fulmar/Fulmar.h>
#import <fulmar.h>

@interface FulmarConfiguration (Internal)
- (fulmar_error)applyToOptions:(fulmar_options *)options;
- (BOOL)skipsDelegatesForHost:(NSString *)host;
/// Whether the delegate has the hook for pins.
- (BOOL)hasPins;
/// Judges a SecTrustRef by the system and the extra roots, and then by the hook. Returns NULL, or a
/// static reason to refuse it.
- (const char *)objectionToTrust:(id)trust host:(NSString *)host;
@end
