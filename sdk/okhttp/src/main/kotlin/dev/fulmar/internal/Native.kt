package dev.fulmar.internal

import java.io.IOException

/**
 * The library built from `crates/jni`. Nothing here waits for the network.
 *
 * Objects are named by handles, and byte arrays are messages (see `Message.kt`) unless they are a
 * body. Any method may throw an `IOException` whose text is `KIND: WORDS`. A stale handle gives the
 * kind `closed`, and a caught panic the kind `panic`.
 */
internal object Native {
    /** The library must be of this version. */
    const val VERSION = "0.1.0"

    // What read and write return in place of a count.
    const val PENDING = -1
    const val END = -2
    const val TCP = -3

    // How an exchange ends.
    const val FINISHED = 0
    const val CANCELED = 1
    const val TIMED_OUT = 2
    const val LOST = 3
    const val NO_ADDRESS = 4
    const val NO_CONNECTION = 5
    const val NO_TLS = 6
    const val BAD_BODY = 7

    // When a request whose connection is lost is sent again.
    const val IF_IDEMPOTENT = 0
    const val IF_UNACKNOWLEDGED = 1
    const val ALWAYS = 2

    // Figures for the record of a request that OkHttp carries.
    const val LOOKUP_NANOS = 0
    const val HANDSHAKE_NANOS = 1
    const val BYTES_SENT = 2

    /** Hands over the file of [CrashGuard], or none if [path] is empty. */
    @JvmStatic external fun beginTrial(path: ByteArray)

    @JvmStatic external fun open(config: ByteArray, host: Host): Long

    @JvmStatic external fun close(engine: Long)

    @JvmStatic external fun setPolicy(engine: Long, json: ByteArray)

    @JvmStatic external fun setEnabled(engine: Long, on: Boolean)

    @JvmStatic external fun setDataSaver(engine: Long, on: Boolean)

    @JvmStatic external fun setMeteredDataSaver(engine: Long, on: Boolean)

    @JvmStatic external fun setMeteredBudget(engine: Long, bytes: Long)

    @JvmStatic external fun meteredBytes(engine: Long): Long

    @JvmStatic external fun networkChanged(engine: Long, network: ByteArray)

    @JvmStatic external fun evictConnections(engine: Long)

    @JvmStatic external fun quality(engine: Long): ByteArray

    @JvmStatic external fun arm(engine: Long, host: ByteArray): ByteArray

    @JvmStatic external fun recentRecords(engine: Long): ByteArray

    @JvmStatic external fun openScope(engine: Long, host: Host): Long

    @JvmStatic external fun closeScope(scope: Long)

    @JvmStatic external fun preconnect(scope: Long, url: ByteArray)

    /** Reads a file, and asks [Host.MAY_DIAL] of each origin in it, on the caller's thread. */
    @JvmStatic external fun warmStart(scope: Long)

    /** 1 if a new connection to that host and port would be tried through the relay now, and otherwise 0. */
    @JvmStatic external fun relays(scope: Long, origin: ByteArray): Int

    /** Listens on loopback. Returns the port, the secret and the proxy's handle. */
    @JvmStatic external fun openProxy(scope: Long): ByteArray

    @JvmStatic external fun closeProxy(proxy: Long)

    /** Ends a [Host.RESOLVE], a [Host.CONNECT] or a [Host.CONNECT_RELAYED]. */
    @JvmStatic external fun answer(question: Long, answer: ByteArray)

    /** Starts to choose a route. [signal] is woken whenever a poll of the exchange may have news. */
    @JvmStatic external fun stage(scope: Long, request: ByteArray, signal: Host): Long

    /** Null while it is being chosen, and empty for TCP. */
    @JvmStatic external fun route(exchange: Long): ByteArray?

    @JvmStatic external fun send(exchange: Long, request: ByteArray)

    /** Takes all the bytes and returns 0, or takes none. A [length] of -1 ends the body. */
    @JvmStatic external fun write(exchange: Long, from: ByteArray, offset: Int, length: Int): Int

    /** Null while it is awaited, and empty for TCP. */
    @JvmStatic external fun head(exchange: Long): ByteArray?

    /** Since the server last acknowledged some of the request's body, or `Long.MAX_VALUE`. */
    @JvmStatic external fun nanosSinceUptake(exchange: Long): Long

    @JvmStatic external fun read(exchange: Long, to: ByteArray, offset: Int, length: Int): Int

    @JvmStatic external fun trailers(exchange: Long): ByteArray

    @JvmStatic external fun prioritize(exchange: Long, urgency: Int, incremental: Boolean)

    /** The tunnel that OkHttp is to send it through, or -1. */
    @JvmStatic external fun tunnel(exchange: Long): Long

    /** The GET that OkHttp is to send, to resume a body or to measure TCP. */
    @JvmStatic external fun tcpRequest(exchange: Long): ByteArray

    /** OkHttp could not resume the body. 1 if [read] goes on with it after all, and otherwise 0. */
    @JvmStatic external fun tcpGiveBack(exchange: Long): Int

    @JvmStatic external fun tcpFigure(exchange: Long, which: Int, figure: Long)

    /** Returns how many bytes to drop from the start of the body. */
    @JvmStatic external fun tcpResponse(exchange: Long, head: ByteArray): Long

    /** Counts bytes, or with -1 the start of a wait for them. */
    @JvmStatic external fun tcpProgress(exchange: Long, bytes: Long)

    /** Frees the exchange, and gives out its record. */
    @JvmStatic external fun end(exchange: Long, outcome: Int)

    /** Handles and JNI references in use, for finding leaks. */
    @JvmStatic external fun liveObjects(): Int
}

/** The `KIND` of an exception from [Native]. */
internal val IOException.kind: String
    get() = message.orEmpty().substringBefore(':')

/** For a native call that can fail only because its object has gone, which is then no matter. */
internal inline fun quietly(work: () -> Unit) {
    try {
        work()
    } catch (_: IOException) {
    }
}
