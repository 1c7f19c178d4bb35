package dev.fulmar.internal

import okhttp3.RequestBody
import okio.Buffer
import okio.Sink
import okio.Timeout
import okio.buffer
import java.io.IOException
import java.io.InterruptedIOException
import java.net.ProtocolException

/** Where a request's body is written: into [whole], or else to native code as fast as it takes it. */
internal class RequestSink(private val hop: Hop, private val body: RequestBody, private val whole: Buffer?, timeoutMillis: Int) : Sink {
    private val timeout = timeout(timeoutMillis)
    private val length = body.contentLength()
    private val cursor = Buffer.UnsafeCursor()
    private var written = 0L
    private var closed = false
    private var completed = false

    /** The stream took no more. The response, or its failure, says why. */
    private var stopped = false

    /** Whether HTTP/3 takes the body. If not, it is left untouched for TCP. */
    fun awaitReader(): Boolean {
        try {
            return offer(NOTHING, 0, 0)
        } catch (e: IOException) {
            return if (stopped) false else throw e
        }
    }

    fun writeBody() {
        hop.listener.requestBodyStart(hop.call)
        val buffered = buffer()
        try {
            body.writeTo(buffered)
            if (!body.isDuplex()) buffered.close()
        } catch (e: IOException) {
            if (stopped) return
            if (!completed) hop.exchange.end(Native.BAD_BODY)
            throw e
        }
    }

    override fun write(source: Buffer, byteCount: Long) {
        check(!closed) { "closed" }
        val total = written + byteCount
        if (length != -1L && total > length) throw ProtocolException("expected $length bytes but received $total")
        if (whole != null) whole.write(source, byteCount) else stream(source, byteCount)
        written = total
    }

    private fun stream(source: Buffer, byteCount: Long) {
        var left = byteCount
        try {
            while (left > 0) {
                val count =
                    source.readUnsafe(cursor).use {
                        it.seek(0)
                        val count = minOf(left, (it.end - it.start).toLong())
                        if (!offer(it.data!!, it.start, count.toInt())) throw IOException("the server stopped reading the request")
                        count
                    }
                source.skip(count)
                left -= count
            }
        } catch (e: IOException) {
            throw complete(e) ?: e
        }
    }

    private fun offer(bytes: ByteArray, offset: Int, count: Int): Boolean {
        var result = 0
        try {
            hop.await(timeout) { Native.write(hop.exchange.handle, bytes, offset, count).also { result = it } != Native.PENDING }
        } catch (e: IOException) {
            if (e is InterruptedIOException) hop.exchange.fail(e) else stopped = true
            throw e
        }
        stopped = result != 0
        return !stopped
    }

    /** Nothing is held back here. */
    override fun flush() = Unit

    override fun timeout(): Timeout = timeout

    override fun close() {
        if (closed) return
        closed = true
        if (length != -1L && written != length) throw ProtocolException("unexpected end of stream")
        try {
            if (whole == null) offer(NOTHING, 0, -1)
        } catch (e: IOException) {
            // A duplex body is often closed after its response, and has nothing left to lose.
            if (!stopped) throw complete(e) ?: e
        }
        complete(null)
    }

    private fun complete(e: IOException?): IOException? {
        if (completed) return e
        completed = true
        if (e != null) hop.listener.requestFailed(hop.call, e) else hop.listener.requestBodyEnd(hop.call, written)
        return if (body.isDuplex()) hop.duplexDone(e) else e
    }

    private companion object {
        val NOTHING = ByteArray(0)
    }
}
