package dev.fulmar.internal

import okhttp3.Headers
import okhttp3.Protocol
import okhttp3.Response
import okio.Buffer
import okio.ForwardingSource
import java.io.IOException

/**
 * A body that OkHttp carries, reported to the core for discovery, switching and records.
 *
 * If [strict], it continues another body, and so the core's objections fail it.
 */
internal class TcpSource(private val exchange: Exchange, response: Response, headers: Headers, private val strict: Boolean) :
    ForwardingSource(response.body.source()) {
    private var skip = 0L
    private var left = response.body.contentLength()
    private var reporting = true

    init {
        report {
            val head = message { flag(response.protocol == Protocol.HTTP_2).number(response.code).headers(headers) }
            skip = Native.tcpResponse(exchange.handle, head)
        }
        if (left == 0L) finish()
    }

    override fun read(sink: Buffer, byteCount: Long): Long {
        try {
            while (skip > 0) {
                val skipped = Buffer()
                if (super.read(skipped, minOf(skip, 8192)) == -1L) throw IOException("the body is shorter than it was")
                skip -= skipped.size
                left -= skipped.size
                skipped.clear()
            }
            report { Native.tcpProgress(exchange.handle, -1) }
            val count = super.read(sink, byteCount)
            if (count > 0) report { Native.tcpProgress(exchange.handle, count) }
            if (count == -1L || count == left) finish()
            left -= count
            return count
        } catch (e: IOException) {
            exchange.fail(e)
            throw e
        }
    }

    override fun close() {
        exchange.abandon()
        super.close()
    }

    private fun finish() {
        report { exchange.finish() }
        reporting = false
    }

    private inline fun report(work: () -> Unit) {
        try {
            if (reporting) work()
        } catch (e: IOException) {
            if (strict) throw e
            reporting = false
            exchange.end(Native.LOST)
        }
    }
}
