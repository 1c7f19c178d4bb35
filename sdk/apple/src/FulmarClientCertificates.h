// The origins that have asked this process for a client certificate, which HTTP/3 can't give.

#import <Foundation/Foundation.h>

void FulmarNoteCertificateRequest(NSURL *url);
BOOL FulmarWantsCertificate(NSURL *url);
