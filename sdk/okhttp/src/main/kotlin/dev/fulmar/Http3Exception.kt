package dev.fulmar

import java.io.IOException

/**
 * A call failed on HTTP/3, and could not go on over TCP. Timeouts, cancellation, breaches of the
 * protocol and failures to connect throw what they do in plain OkHttp.
 */
public class Http3Exception internal constructor(
    /** As in [RequestRecord.error], such as `connection-lost`, `reset` or `changed`; or `panic`. */
    public val kind: String,
    message: String?,
) : IOException(message)
