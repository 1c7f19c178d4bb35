package dev.fulmar.internal

import okhttp3.Headers
import okhttp3.Response
import okhttp3.TrailersSource
import okio.Buffer
import okio.BufferedSource
import okio.Source
import okio.Timeout
import okio.blackholeSink
import okio.buffer
import java.io.IOException

/** A response's body, copied from native code straight into Okio's segments. It may move to [tcp] midway. */
internal class ResponseSource(private val hop: Hop, private val length: Long, timeoutMillis: Int, private var tcp: Source?) : Source {
    val buffered: BufferedSource = buffer()
    private val timeout = tcp?.timeout() ?: timeout(timeoutMillis)
    private val cursor = Buffer.UnsafeCursor()
    private var received = 0L
    private var started = false
    private var completed = false
    private var closed = false
    private var failure: IOException? = null

    /** Null until the body has been read to its end. */
    var trailers: Headers? = null
        private set

    /** An empty body is over at once, whether or not the app closes it. */
    fun begin() {
        if (length == 0L) complete(null)
    }

    override fun read(sink: Buffer, byteCount: Long): Long {
        check(!closed) { "closed" }
        failure?.let { throw it }
        if (trailers != null) return -1
        if (byteCount == 0L) return 0
        try {
            val count = tcp?.read(sink, byteCount) ?: readNative(sink, byteCount)
            start()
            if (count == -1L) trailers = trailers ?: Headers.headersOf() else received += count
            if (count == -1L || received == length) complete(null)
            return count
        } catch (e: IOException) {
            hop.exchange.fail(e)
            throw (complete(e) ?: e).also { failure = it }
        }
    }

    private fun readNative(sink: Buffer, byteCount: Long): Long {
        var count = 0
        hop.awaitResponse(timeout) { fill(sink, byteCount).also { count = it } != Native.PENDING }
        if (count == Native.TCP) return resume()?.read(sink, byteCount) ?: readNative(sink, byteCount)
        if (count != Native.END) return count.toLong()
        quietly { trailers = reader(Native.trailers(hop.exchange.handle)).headers() }
        hop.exchange.end(Native.FINISHED)
        return -1
    }

    private fun fill(sink: Buffer, byteCount: Long): Int {
        val before = sink.size
        var count = 0
        sink.readAndWriteUnsafe(cursor)
        try {
            val room = minOf(cursor.expandBuffer(MIN_ROOM), byteCount)
            count = Native.read(hop.exchange.handle, cursor.data!!, cursor.start, room.toInt())
            return count
        } finally {
            cursor.resizeBuffer(before + maxOf(count, 0))
            cursor.close()
        }
    }

    /** Null if the rest is not to be had over TCP, and HTTP/3 goes on. */
    private fun resume(): Source? {
        var response: Response? = null
        try {
            response = hop.overSideCall(hop.exchange.tcpRequest())
            return TcpSource(hop.exchange, response, response.headers, strict = true).also { tcp = it }
        } catch (e: IOException) {
            response?.close()
            var goesOn = false
            quietly { goesOn = Native.tcpGiveBack(hop.exchange.handle) == 1 }
            return if (goesOn) null else throw e
        }
    }

    override fun timeout(): Timeout = timeout

    override fun close() {
        if (closed) return
        closed = true
        tcp?.close()
        if (received == length) hop.exchange.end(Native.FINISHED) else hop.exchange.abandon()
        complete(null)
    }

    private fun start() {
        if (!started) hop.listener.responseBodyStart(hop.call)
        started = true
    }

    private fun complete(e: IOException?): IOException? {
        if (completed) return e
        completed = true
        if (e != null) {
            hop.listener.responseFailed(hop.call, e)
        } else {
            start()
            hop.listener.responseBodyEnd(hop.call, received)
        }
        return hop.partDone(e)
    }

    private companion object {
        /** A segment with less room than this is not worth a call across JNI. */
        const val MIN_ROOM = 1024
    }
}

/** Trailers as OkHttp 5 asks for them. This class is never loaded with 4.12. */
internal class Trailers(private val body: ResponseSource) : TrailersSource {
    override fun peek(): Headers? = body.trailers

    override fun get(): Headers {
        if (body.buffered.isOpen) body.buffered.readAll(blackholeSink())
        return body.trailers ?: throw IOException("the body was closed before its trailers came")
    }

    companion object {
        fun add(response: Response.Builder, body: ResponseSource) {
            response.trailers(Trailers(body))
        }
    }
}
