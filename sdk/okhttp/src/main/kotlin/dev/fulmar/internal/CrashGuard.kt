package dev.fulmar.internal

import java.io.File
import java.io.IOException
import java.util.concurrent.TimeUnit

/**
 * Keeps native code from being loaded once it has crashed several runs in a row.
 *
 * A crash can write nothing, so a strike is written before loading. The library then keeps it in force
 * only while its own code is running (`trial.rs`), so a run that dies elsewhere, or waiting, leaves none.
 * Where the system says how runs ended, it has the last word.
 *
 * The file is one line: 1 if it is in force, Fulmar's version, the strikes, and the time of the last.
 */
internal class CrashGuard(directory: File?, private val platform: Platform?) {
    private val file = directory?.let { File(it, "crashes") }
    private var strikes = 0

    /** @throws IOException if the strikes are used up. */
    fun check() {
        val since = System.currentTimeMillis() - TimeUnit.DAYS.toMillis(PARDON_DAYS)
        val written = read(since)
        strikes = if (written == BARRED) written else confirmed(written, since)
        if (strikes >= STRIKES) {
            if (written != BARRED) write(BARRED)
            throw IOException("native code crashed $STRIKES times in a row; it is tried again after $PARDON_DAYS days or an update")
        }
    }

    fun whileLoading(load: () -> Unit) {
        write(strikes + 1)
        try {
            load()
            Native.beginTrial(message { text(file?.path.orEmpty()) })
        } catch (e: Throwable) {
            file?.delete()
            throw e
        }
    }

    private fun confirmed(written: Int, since: Long): Int {
        val exits = platform?.latestExits(since).orEmpty()
        if (exits.isEmpty()) return written
        var ours = 0
        for (exit in exits) {
            if (exit == Exit.OWN_CRASH || (exit == Exit.SOME_CRASH && ours < written)) ours++ else break
        }
        return ours
    }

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
        // Another process may still be marking the old file.
        file?.delete()
        file?.writeText("$PREFIX$count ${System.currentTimeMillis()}\n")
    }

    companion object {
        const val STRIKES = 3

        /** In place of a count: the verdict stands, however the runs without native code end. */
        private const val BARRED = STRIKES + 1
        private const val PARDON_DAYS = 7L
        private const val PREFIX = "1 ${Native.VERSION} "
    }
}

/** How a run of the app ended, as the system tells it. */
internal enum class Exit {
    OWN_CRASH,

    /** A native crash, with nothing to say whose. */
    SOME_CRASH,
    OTHER,
}
