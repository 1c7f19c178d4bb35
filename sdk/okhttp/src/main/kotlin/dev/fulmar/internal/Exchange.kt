package dev.fulmar.internal

import dev.fulmar.Priority
import okhttp3.Call
import okhttp3.Request
import java.io.IOException
import java.io.InterruptedIOException
import java.lang.ref.PhantomReference
import java.lang.ref.ReferenceQueue
import java.net.ConnectException
import java.net.UnknownHostException
import java.util.Collections
import javax.net.ssl.SSLException

/** Owns a native exchange. One whose body is never closed is ended when it is collected. */
internal class Exchange(val handle: Long, priority: Priority?, private val call: Call?) {
    private val lease = Lease(this, handle, priority)

    /** Whether the call timeout still applies. */
    @Volatile var isTimed = true

    init {
        Lease.open.add(lease)
        priority?.follow(handle)
    }

    /** Only the first end counts. */
    fun end(outcome: Int) = quietly { lease.end(outcome) }

    /** @throws IOException if a body that came over TCP is not whole. */
    fun finish() = lease.end(Native.FINISHED)

    /** The app gave up, or its call timeout did, which is an error. */
    fun abandon() = end(givenUp())

    private fun givenUp() =
        if (isTimed && call?.isCanceled() == true && Insides.get().isOutOfTime(call)) Native.TIMED_OUT else Native.CANCELED

    fun fail(e: IOException) = end(
        when {
            call?.isCanceled() == true || Thread.currentThread().isInterrupted -> givenUp()
            e is InterruptedIOException -> Native.TIMED_OUT
            e is UnknownHostException -> Native.NO_ADDRESS
            e is ConnectException -> Native.NO_CONNECTION
            e is SSLException -> Native.NO_TLS
            else -> Native.LOST
        },
    )

    fun tcpRequest(): Request {
        val request = reader(Native.tcpRequest(handle))
        return Request.Builder().url(request.text()).headers(request.headers()).build()
    }

    private class Lease(owner: Exchange, private val handle: Long, private val priority: Priority?) :
        PhantomReference<Exchange>(owner, collected) {
        fun end(outcome: Int) {
            if (!open.remove(this)) return
            priority?.forget(handle)
            Native.end(handle, outcome)
        }

        companion object : Runnable {
            val open: MutableSet<Lease> = Collections.synchronizedSet(HashSet())
            private val collected = ReferenceQueue<Exchange>()

            init {
                Background.newThread(this).apply { name = "Fulmar reaper" }.start()
            }

            override fun run() {
                while (true) {
                    try {
                        quietly { (collected.remove() as Lease).end(Native.CANCELED) }
                    } catch (_: InterruptedException) {
                        return
                    }
                }
            }
        }
    }
}
