package dev.fulmar.internal

import java.io.InterruptedIOException
import java.util.concurrent.TimeUnit

/** What native code calls, mostly on the network's thread. So only [VERIFY], [MAY_DIAL] and [BIND] may take any time. */
internal abstract class Host {
    /** Returns null to decline. */
    abstract fun call(what: Int, handle: Long, message: ByteArray?): ByteArray?

    companion object {
        // 0 is for a Signal, which gets nothing else.
        const val RECORD = 1
        const val WARNING = 2
        const val VERIFY = 3
        const val RESOLVE = 4
        const val CONNECT = 5
        const val MEASURE = 6
        const val MAY_DIAL = 7
        const val CONNECT_RELAYED = 8
        const val RESOLVE_METERED = 9
        const val BIND = 10
        const val RELEASE = 11
    }
}

/** Where a call's threads wait. Read [wakes], poll, then [await]: no news is lost in between. */
internal class Signal : Host() {
    @Volatile
    var wakes = 0
        private set

    @Suppress("PLATFORM_CLASS_MAPPED_TO_KOTLIN")
    private val monitor = this as Object

    override fun call(what: Int, handle: Long, message: ByteArray?): ByteArray? {
        wake()
        return null
    }

    @Synchronized
    fun wake() {
        wakes++
        monitor.notifyAll()
    }

    @Synchronized
    fun await(seen: Int, nanos: Long) {
        try {
            if (wakes != seen) return
            if (nanos == Long.MAX_VALUE) monitor.wait() else TimeUnit.NANOSECONDS.timedWait(this, nanos)
        } catch (_: InterruptedException) {
            Thread.currentThread().interrupt()
            throw InterruptedIOException("interrupted")
        }
    }
}
