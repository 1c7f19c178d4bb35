package dev.fulmar

import dev.fulmar.internal.number
import dev.fulmar.internal.text
import okhttp3.Request
import okio.Buffer

/** What happened to one request. A call has one for each redirect or retry. A figure is -1 where it is unknown. */
public class RequestRecord internal constructor(
    /** The very object that `Call.request()` returns, with the app's tags. */
    public val request: Request,
    private val json: String,
    fields: Buffer,
) {
    /** `tcp`, `http3`, `http3-no-repair` or `http3-no-relay`. */
    public val arm: String = fields.text()

    /** What carried the last byte: `h3`, `h2` or `http/1.1`. */
    public val protocol: String? = fields.text().ifEmpty { null }

    /** Why it went that way, such as `alt-svc` or `h3-broken`. */
    public val why: String? = fields.text().ifEmpty { null }

    /** The kind of failure, such as `timeout` or `cancelled`. */
    public val error: String? = fields.text().ifEmpty { null }
    public val status: Int = fields.number()
    public val attempts: Int = fields.number()

    /** Whether it went through the relay. */
    public val isRelayed: Boolean = fields.number() != 0
    public val bytesSent: Long = fields.readLong()
    public val bytesReceived: Long = fields.readLong()

    /** What its connection moved over cellular since that connection's last record. */
    public val meteredBytes: Long = fields.readLong()
    public val dnsNanos: Long = fields.readLong()
    public val handshakeNanos: Long = fields.readLong()
    public val firstByteNanos: Long = fields.readLong()
    public val lastByteNanos: Long = fields.readLong()

    /** The whole record, as a [Fulmar.RecordListener] gets it. */
    public fun toJson(): String = json

    override fun toString(): String = json
}
