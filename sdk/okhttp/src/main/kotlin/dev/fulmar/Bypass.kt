package dev.fulmar

/** Why a call is left to OkHttp untouched, and has no record. Later versions may add to these. */
public enum class Bypass {
    /** [Fulmar.isEnabled] is false. */
    DISABLED,

    CLOSED,

    /** The native library is still being loaded. */
    LOADING,

    /** The policy says `kill`, so the native library was not loaded. */
    KILLED,

    /** The native library is missing, or is for another CPU. */
    NO_LIBRARY,

    /** The native library refused to start: it is of another version, the initial policy is malformed, or a log can't be written. */
    NOT_STARTED,

    /** OkHttp's insides differ from what Fulmar knows, or were shrunk without its keep rules. */
    UNKNOWN_OKHTTP,

    /** The native library crashed three runs in a row. */
    CRASHED,

    /** The native library panicked three times. */
    PANICKED,

    /** The interceptor was given to `addNetworkInterceptor`. */
    NETWORK_INTERCEPTOR,

    /** The request is tagged [Delivery.TCP_ONLY]. */
    TCP_ONLY,

    CLEARTEXT,

    /** There is a proxy, or the `ProxySelector` threw. */
    PROXY,

    /** The client's own `SocketFactory` may be a proxy. See [Fulmar.Builder.allowSocketFactory]. */
    SOCKET_FACTORY,

    /** The server has taken a client certificate. The call may still cross the relay. */
    CLIENT_CERTIFICATE,

    /** A WebSocket or another upgrade, which may still cross the relay, or a request that HTTP/3 can't express. */
    UNSUPPORTED,
}
