# Native code finds these by name.
-keep class dev.fulmar.internal.Native { native <methods>; }
-keep class dev.fulmar.internal.Host { byte[] call(int, long, byte[]); }

# What Insides.kt reaches by reflection.
-keep class okhttp3.internal.http.RealInterceptorChain { java.util.List interceptors; }
-keep class okhttp3.internal.connection.RealCall {
    okhttp3.OkHttpClient client;
    boolean forWebSocket;
    okhttp3.EventListener eventListener;
    okhttp3.internal.connection.Exchange exchange;
    okhttp3.internal.connection.Exchange interceptorScopedExchange;
    okhttp3.internal.connection.ExchangeFinder exchangeFinder;
    boolean responseBodyOpen;
    boolean expectMoreExchanges;
    java.io.IOException callDone(java.io.IOException);
    void enterNetworkInterceptorExchange(...);
}
-keep class okhttp3.internal.connection.Exchange { <init>(...); }
-keep class okhttp3.internal.connection.ExchangeFinder
-keep class okhttp3.internal.connection.ConnectInterceptor
-keep,allowobfuscation class okhttp3.EventListener
-keep,allowobfuscation class okhttp3.OkHttpClient
-keep,allowobfuscation class okhttp3.Handshake
-keepclassmembers class okhttp3.Response$Builder { okhttp3.internal.connection.Exchange exchange; }
-keep class okhttp3.internal.tls.CertificateBlocklist { ** INSTANCE; boolean isBlocklisted(okhttp3.Handshake); }
-keep class okio.AsyncTimeout { long timeoutAt; }

# Their presence tells OkHttp's version.
-keep class okhttp3.TrailersSource
-keepclassmembers interface okhttp3.Call { void addEventListener(okhttp3.EventListener); }
-keep class okhttp3.Dns$Record$ServiceMetadata

# These are implemented by proxies, which go by the methods' names and need their throws clauses.
-keep interface okhttp3.internal.http.ExchangeCodec { <methods>; }
-keep interface okhttp3.Interceptor$Chain { <methods>; }
-keepattributes Exceptions

# Android's convention for a trust manager that needs the host.
-keepclassmembers class * implements javax.net.ssl.X509TrustManager {
    *** checkServerTrusted(java.security.cert.X509Certificate[], java.lang.String, java.lang.String);
}

# A plain JVM lacks these.
-dontwarn android.net.http.X509TrustManagerExtensions
-dontwarn android.os.Build$VERSION

# OkHttp 4.12 lacks these, and they are not used with it.
-dontwarn okhttp3.TrailersSource
-dontwarn okhttp3.Dns$*
