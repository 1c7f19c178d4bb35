package dev.fulmar.internal

import java.util.concurrent.ArrayBlockingQueue
import java.util.concurrent.SynchronousQueue
import java.util.concurrent.ThreadFactory
import java.util.concurrent.ThreadPoolExecutor
import java.util.concurrent.TimeUnit
import java.util.logging.Logger

/** The threads that all instances share. Each ends after a few idle seconds. */
internal object Background : ThreadFactory, Thread.UncaughtExceptionHandler {
    private const val IDLE_SECONDS = 5L

    /** How many records may wait for a slow listener. Later ones are dropped. */
    private const val RECORD_BACKLOG = 4096

    /** For loading, name lookups and racing connections: never for a request. */
    val workers = ThreadPoolExecutor(0, Int.MAX_VALUE, IDLE_SECONDS, TimeUnit.SECONDS, SynchronousQueue(), this)

    val records =
        ThreadPoolExecutor(
            0,
            1,
            IDLE_SECONDS,
            TimeUnit.SECONDS,
            ArrayBlockingQueue(RECORD_BACKLOG),
            this,
            ThreadPoolExecutor.DiscardPolicy(),
        )

    override fun newThread(work: Runnable) = Thread(work, "Fulmar worker").also {
        it.isDaemon = true
        it.uncaughtExceptionHandler = this
    }

    /** Android's own handler would kill the app. */
    override fun uncaughtException(thread: Thread, e: Throwable) = warn("Fulmar's work in the background threw $e")
}

/** For work that nobody waits for, on a thread that must live on or that is the system's. */
internal inline fun logging(what: String, work: () -> Unit) {
    try {
        work()
    } catch (e: RuntimeException) {
        warn("Fulmar can't $what: $e")
    }
}

internal fun warn(line: String) = Logger.getLogger("dev.fulmar").warning(line)
