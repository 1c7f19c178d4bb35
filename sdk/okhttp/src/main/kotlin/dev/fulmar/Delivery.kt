package dev.fulmar

/** How one request may travel: `request.tag(Delivery.class, delivery)`. */
public enum class Delivery {
    /** It goes to OkHttp untouched. */
    TCP_ONLY,

    /**
     * It does no harm if it runs twice, as with an idempotency key. So whatever its method, it is sent
     * again if HTTP/3 fails before its response, unless its body is one-shot.
     */
    SAFE_TO_RESEND,
}
