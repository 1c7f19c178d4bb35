package dev.fulmar.internal

import java.io.File
import java.io.IOException
import java.util.concurrent.TimeUnit
import java.util.concurrent.atomic.AtomicBoolean

/**
 * Keeps native code from being loaded once it has crashed several runs in a row.
 *
 * A crash can write nothing, so a strike is written before each risky step (loading, and the first
 * call), and taken back after it. Android 11 and later also report crashes that came at any other time.
 *
 * The file is one line: its format, Fulmar's version, the strikes, and the time of the last.
 */
internal class CrashGuard(directory: File?, private val platform: Platform?) {
    private val file = directory?.let { File(it, "crashes") }
    private val untried = AtomicBoolean(true)
    private var strikes = 0

    /** @throws IOException if the strikes are used up. */
    fun whileStarting(start: () -> Long): Long {
        val since = System.currentTimeMillis() - TimeUnit.DAYS.toMillis(PARDON_DAYS)
        strikes = read(since)
        if (strikes < STRIKES && (platform?.nativeCrashes(since) ?: 0) >= STRIKES) {
            strikes = STRIKES
            write(strikes)
        }
        if (strikes >= STRIKES) {
            throw IOException("native code crashed $STRIKES times in a row; it is tried again after $PARDON_DAYS days or an update")
        }
        write(strikes + 1)
        try {
            return start()
        } finally {
            write(strikes)
        }
    }

    /** Whether this call is the first, which must end with [survived]. */
    fun beginTrial(): Boolean = untried.getAndSet(false).also { if (it) write(strikes + 1) }

    fun survived() = write(0)

    private fun read(since: Long): Int {
        quietly {
            val line = file?.takeIf { it.length() in 1..100 }?.readText().orEmpty()
            val (count, time) = line.trim().removePrefix(PREFIX).split(' ').takeIf { it.size == 2 } ?: return 0
            if ((time.toLongOrNull() ?: 0) > since) return count.toIntOrNull() ?: 0
        }
        return 0
    }

    /** A full disk costs the guard and nothing else. */
    private fun write(count: Int) = quietly {
        file?.parentFile?.mkdirs()
        if (count == 0) file?.delete() else file?.writeText("$PREFIX$count ${System.currentTimeMillis()}\n")
    }

    companion object {
        const val STRIKES = 3
        private const val PARDON_DAYS = 7L
        private const val PREFIX = "1 ${Native.VERSION} "
    }
}
