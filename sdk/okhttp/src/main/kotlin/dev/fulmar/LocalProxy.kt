package dev.fulmar

import dev.fulmar.internal.Native
import dev.fulmar.internal.number
import dev.fulmar.internal.quietly
import dev.fulmar.internal.text
import okio.Buffer
import java.io.Closeable

/** An HTTP proxy on 127.0.0.1 that takes `CONNECT`. It leads through the relay where that serves, and directly elsewhere. */
public class LocalProxy internal constructor(fields: Buffer) : Closeable {
    public val port: Int = fields.number()

    /** What it asks for, since other apps can reach loopback: the password of `Basic`, with any user name. */
    public val secret: String = fields.text()

    private val handle = fields.readLong()

    /** Stops listening. Open connections go on. */
    override fun close(): Unit = quietly { Native.closeProxy(handle) }
}
