package dev.fulmar.internal

import okio.Buffer
import okio.BufferedSource
import okio.ByteString.Companion.encodeUtf8
import okio.buffer
import okio.source
import java.io.IOException
import java.io.InputStream

/** Android's report of a native crash, from version 12: a protocol buffer, by debuggerd's `tombstone.proto`. */
internal object Tombstone {
    private const val CRASHED_THREAD = 6
    private const val THREADS = 16
    private const val ENTRY_KEY = 1
    private const val ENTRY_VALUE = 2
    private const val BACKTRACE = 4

    /** Far above a thread's registers, frames and samples of memory. */
    private const val MAX_FIELD_BYTES = 1L shl 20

    /** The crash is ours if the library is on the stack of the thread that crashed. */
    fun blame(report: InputStream): Exit {
        var crashed = -1L
        quietly {
            report.source().buffer().use { tombstone ->
                while (!tombstone.exhausted()) {
                    val field = Field(tombstone)
                    if (field.number == CRASHED_THREAD) crashed = field.value
                    if (field.number == THREADS && fields(field.bytes.copy(), ENTRY_KEY).any { it.value == crashed }) {
                        return blame(fields(field.bytes, ENTRY_VALUE).flatMap { fields(it.bytes, BACKTRACE) })
                    }
                }
            }
        }
        return Exit.SOME_CRASH
    }

    private fun blame(frames: List<Field>) = when {
        frames.isEmpty() -> Exit.SOME_CRASH
        frames.any { it.bytes.indexOf("lib${Library.NAME}.so".encodeUtf8()) >= 0 } -> Exit.OWN_CRASH
        else -> Exit.OTHER
    }

    private fun fields(message: Buffer, number: Int): List<Field> {
        val found = ArrayList<Field>()
        while (!message.exhausted()) Field(message).let { if (it.number == number) found.add(it) }
        return found
    }

    private class Field(source: BufferedSource) {
        val number: Int
        var value = 0L
        val bytes = Buffer()

        init {
            val tag = varint(source)
            number = (tag shr 3).toInt()
            when (tag.toInt() and 7) {
                0 -> value = varint(source)
                1 -> source.skip(8)
                2 -> source.readFully(bytes, varint(source).takeIf { it in 0..MAX_FIELD_BYTES } ?: throw IOException("too long"))
                5 -> source.skip(4)
                else -> throw IOException("not a protocol buffer")
            }
        }

        private fun varint(source: BufferedSource): Long {
            var value = 0L
            var shift = 0
            do {
                val byte = source.readByte().toLong()
                value = value or (byte and 0x7f shl shift)
                shift += 7
            } while (byte < 0)
            return value
        }
    }
}
