package dev.fulmar.internal

import dev.fulmar.Bypass
import dev.fulmar.Delivery
import dev.fulmar.Http3Exception
import dev.fulmar.Labels
import dev.fulmar.Priority
import okhttp3.Call
import okhttp3.Connection
import okhttp3.EventListener
import okhttp3.Interceptor
import okhttp3.MediaType.Companion.toMediaTypeOrNull
import okhttp3.Request
import okhttp3.RequestBody
import okhttp3.Response
import okhttp3.ResponseBody.Companion.asResponseBody
import okio.AsyncTimeout
import okio.Buffer
import okio.Timeout
import okio.buffer
import java.io.IOException
import java.lang.reflect.InvocationHandler
import java.lang.reflect.Method
import java.net.InetAddress
import java.net.InetSocketAddress
import java.net.ProtocolException
import java.net.SocketTimeoutException
import java.util.concurrent.TimeUnit
import java.util.concurrent.atomic.AtomicInteger

/**
 * One request of a call and its response, on the call's own thread. It takes the place of OkHttp's
 * `ConnectInterceptor` and `CallServerInterceptor`, and emits their events.
 */
internal class Hop(
    private val engine: Engine,
    private val scope: Scope,
    private val chain: Interceptor.Chain,
    private val insides: Insides,
    private val events: TcpEvents,
    private val detour: Detour,
) : InvocationHandler {
    val call: Call = chain.call()
    val listener: EventListener get() = insides.listener(call)
    val signal = Signal()
    lateinit var exchange: Exchange
    private lateinit var standIn: Any
    private var connection: Connection? = null
    private var source: ResponseSource? = null
    private var bodyWritten = false

    /** The response, and a duplex request's body: the call ends when none is left. */
    private val unfinished = AtomicInteger(1)

    @Volatile private var canceled = false

    @Volatile var duplexOpen = false
        private set

    @Volatile private var sideCall: Call? = null

    fun run(): Response {
        val request = chain.request()
        val dial = Dial(call, listener, request.url, signal, quiet = scope.relays(request.url))
        val first = scope.dials.putIfAbsent(request.url.host, dial) == null
        scope.tcp.follow(chain, insides.client(call))
        val route =
            try {
                if (stage(request)) chooseRoute(request, dial) else null
            } finally {
                scope.dials.remove(request.url.host, dial)
            }
        if (!::exchange.isInitialized) return engine.bypasses.proceed(chain, Bypass.UNSUPPORTED)
        // Where the core found no way, OkHttp tries by itself, and fails in its own words.
        if (route == null) return chain.proceed(request)
        return if (route.exhausted()) overOkHttp(request, dial) else overHttp3(request, route, dial, first)
    }

    private fun stage(request: Request): Boolean {
        val priority = request.tag(Priority::class.java)
        val length = request.body?.contentLength() ?: 0
        val key = engine.records.expect(call.request())
        val outline =
            message {
                number(priority?.urgency ?: -1).flag(priority?.isIncremental == true).number(retry(request)).flag(detour.hasFailed)
                number(if (request.body?.isDuplex() == true) 0 else chain.readTimeoutMillis())
                // The route depends only on whether there is a body, so one byte stands for it.
                start(request, isStreamed(request.body)).bytes(ByteArray(if (length > 0) 1 else 0))
                request.tag(Labels::class.java)?.values?.forEach { text(it.key).text(it.value) }
                if (key != null) text(Records.KEY).text(key)
            }
        try {
            exchange = Exchange(Native.stage(scope.handle, outline, signal), priority, call)
        } catch (e: IOException) {
            engine.records.forget(key)
            translate(e)
            return false
        }
        standIn = insides.hold(call, this)
        if (call.isCanceled()) cancel()
        return true
    }

    private fun retry(request: Request) = when {
        request.tag(Delivery::class.java) == Delivery.SAFE_TO_RESEND -> Native.ALWAYS
        insides.retriesOnConnectionFailure(chain) -> Native.IF_UNACKNOWLEDGED
        else -> Native.IF_IDEMPOTENT
    }

    private fun Buffer.start(request: Request, streamed: Boolean) =
        text(request.method).text(request.url.newBuilder().username("").password("").fragment(null).toString()).flag(streamed)

    /** A small body is handed over whole, so that it leaves with its head and can be sent again. */
    private fun isStreamed(body: RequestBody?) =
        body != null && (body.isOneShot() || body.isDuplex() || body.contentLength() !in 0..WHOLE_BODY)

    /** Empty for TCP, and null if the core failed. Unless it is HTTP/3, the call is let go. */
    private fun chooseRoute(request: Request, dial: Dial): Buffer? {
        var route: Buffer? = null
        var failure: IOException? = null
        try {
            route = awaitRoute(request.url.host, dial)
            return route
        } catch (e: IOException) {
            failure = e
            exchange.fail(e)
            throw e
        } finally {
            if (route == null) exchange.end(Native.LOST)
            if (route == null || route.exhausted()) {
                insides.release(call, standIn, null)
                dial.abandoned(failure)
            }
        }
    }

    /** As in OkHttp, the connect timeout covers neither a lookup nor TCP's own attempts and its TLS. */
    private fun awaitRoute(host: String, dial: Dial): Buffer? {
        val limit = TimeUnit.MILLISECONDS.toNanos(chain.connectTimeoutMillis().toLong())
        var deadline = System.nanoTime() + limit
        var reprieved = true
        while (true) {
            val seen = signal.wakes
            try {
                Native.route(exchange.handle)?.let { return reader(it) }
            } catch (e: IOException) {
                val translated = translate(e)
                return if (canceled) throw translated else null
            }
            dial.catchUp()
            if (limit != 0L && deadline - System.nanoTime() <= 0) {
                val reaching = scope.isReaching(host)
                if (!reaching && !reprieved) throw SocketTimeoutException("Connect timed out")
                reprieved = reaching
                deadline = System.nanoTime() + REPRIEVE_NANOS
            }
            signal.await(seen, if (limit == 0L) Long.MAX_VALUE else deadline - System.nanoTime())
        }
    }

    private fun overOkHttp(request: Request, dial: Dial): Response {
        events.reportTo(exchange)
        try {
            val door = scope.doorFor(exchange)
            if (door != null) dial.relayed()
            val response = if (door == null) chain.proceed(request) else detour.proceed(chain, door)
            exchange.isTimed = request.body?.isDuplex() != true
            val body = reported(response, door != null).buffer().asResponseBody(response.body.contentType(), response.body.contentLength())
            return response.newBuilder().body(body).build()
        } catch (e: Throwable) {
            if (e is IOException) exchange.fail(e) else exchange.abandon()
            throw e
        }
    }

    /** HTTP/3 would go without the client's certificate, so a server that took one is never offered it. */
    private fun reported(response: Response, relayed: Boolean): TcpSource {
        var headers = response.headers
        if (response.handshake?.localCertificates?.isNotEmpty() == true) {
            if (!relayed) scope.sentClientCertificate(response.request.url)
            headers = headers.newBuilder().set("Alt-Svc", "clear").build()
        }
        return TcpSource(exchange, response, headers, strict = false)
    }

    private fun overHttp3(request: Request, route: Buffer, dial: Dial, first: Boolean): Response = failing {
        val url = request.url
        val server = InetSocketAddress(InetAddress.getByAddress(url.host, route.bytes()), route.number())
        val connection = Http3Connection(scope.tcp.client, url, server, scope.trust.latest(url.host), insides.http3)
        dial.connected(connection, fresh = route.number() != 0 && first)
        this.connection = connection
        listener.connectionAcquired(call, connection)
        val response = NetworkChain.run(this, chain, connection, insides.client(call).networkInterceptors, 0, request)
        if (response.code == 407) {
            response.close()
            throw ProtocolException(NOT_A_PROXY)
        }
        response
    }

    /** Ends the hop if [work] throws. */
    private inline fun failing(work: () -> Response): Response {
        try {
            return work()
        } catch (e: Throwable) {
            if (e is IOException) exchange.fail(e)
            cancel()
            if (unfinished.getAndSet(0) > 0) release(null)
            throw e
        }
    }

    fun callServer(request: Request): Response = failing {
        val sentAt = System.currentTimeMillis()
        val sent = send(request)
        val response =
            try {
                receive(request, sent)
            } catch (e: IOException) {
                listener.responseFailed(call, e)
                throw e
            }
        response.request(request).sentRequestAtMillis(sentAt).receivedResponseAtMillis(System.currentTimeMillis())
        val head = response.build()
        listener.responseHeadersStart(call)
        listener.responseHeadersEnd(call, head)
        // As in OkHttp, a duplex call may stay open for as long as it likes.
        exchange.isTimed = request.body?.isDuplex() != true
        if (!exchange.isTimed) (call.timeout() as? AsyncTimeout)?.exit()
        withBody(head)
    }

    /** Returns false if HTTP/3 can't express the request. */
    private fun send(request: Request): Boolean {
        val body = request.body
        listener.requestHeadersStart(call)
        listener.requestHeadersEnd(call, request)
        val whole = if (isStreamed(body)) null else Buffer()
        if (body != null && whole != null) RequestSink(this, body, whole, 0).writeBody()
        try {
            val all =
                message {
                    start(request, whole == null).writeLong(whole?.size ?: 0)
                    whole?.readAll(this)
                    headers(request.headers)
                }
            Native.send(exchange.handle, all)
        } catch (e: IOException) {
            val translated = translate(e)
            return if (canceled) throw translated else false
        }
        if (body != null && whole == null) {
            val sink = RequestSink(this, body, null, chain.writeTimeoutMillis())
            if (!sink.awaitReader()) return true
            duplexOpen = body.isDuplex()
            if (duplexOpen) unfinished.incrementAndGet()
            bodyWritten = true
            sink.writeBody()
        }
        return true
    }

    private fun receive(request: Request, sent: Boolean): Response.Builder {
        var head: ByteArray? = null
        var refused = !sent
        try {
            if (sent) head = awaitHead()
        } catch (e: Http3Exception) {
            // It may be sent again, but the core can't write a streamed body twice. OkHttp can.
            refused = e.kind == "refused" || e.kind == "invalid" || (e.kind == "connection-lost" && retry(request) == Native.ALWAYS)
            if (!refused) throw e
        }
        val fields = reader(head)
        if (fields.exhausted()) {
            if (bodyWritten && request.body?.isOneShot() == true) throw IOException("HTTP/3 failed after a one-shot body was sent")
            if (refused) exchange.end(Native.LOST)
            val response = overSideCall(request)
            source = ResponseSource(this, response.body.contentLength(), 0, reported(response, false))
            return response.newBuilder().networkResponse(null).priorResponse(null)
        }
        val response = Response.Builder().protocol(insides.http3).code(fields.number()).message("")
        val suite = fields.number()
        response.handshake(scope.trust.handshake(request.url.host, fields.readByteString(fields.readLong()), suite))
        return response.headers(fields.headers())
    }

    /** The end of an upload crosses a slow link long after it was written, and the read timeout waits for it. */
    private fun awaitHead(): ByteArray? {
        val timeout = timeout(chain.readTimeoutMillis())
        val whole = timeout.timeoutNanos()
        var head: ByteArray? = null
        while (head == null) {
            try {
                awaitResponse(timeout) { Native.head(exchange.handle).also { head = it } != null }
            } catch (e: SocketTimeoutException) {
                var left = 0L
                quietly { left = whole - Native.nanosSinceUptake(exchange.handle) }
                if (left <= 0) throw e
                timeout.timeout(left, TimeUnit.NANOSECONDS)
            }
        }
        return head
    }

    private fun withBody(head: Response): Response {
        val response = head.newBuilder()
        val bodiless = head.request.method == "HEAD" || head.code == 204 || head.code == 304
        val length = if (bodiless) 0 else head.header("Content-Length")?.toLongOrNull() ?: -1
        val source = source ?: ResponseSource(this, length, chain.readTimeoutMillis(), null)
        // A side call's response has its own.
        if (this.source == null) insides.addTrailers(response, standIn, source)
        this.source = source
        source.begin()
        return response.body(source.buffered.asResponseBody(head.header("Content-Type")?.toMediaTypeOrNull(), length)).build()
    }

    /** Sends over TCP a request that has been through the app's interceptors already. */
    fun overSideCall(request: Request): Response {
        val side = scope.tcp.newCall(chain, request, TcpEvents(EventListener.NONE).apply { reportTo(exchange) })
        sideCall = side
        if (canceled) side.cancel()
        return side.execute()
    }

    /** The response is over, or a duplex request's body is. Returns what to throw. */
    fun partDone(e: IOException?): IOException? = if (unfinished.decrementAndGet() == 0) release(e) else e

    fun duplexDone(e: IOException?): IOException? {
        duplexOpen = false
        signal.wake()
        return partDone(e)
    }

    private fun release(e: IOException?): IOException? {
        connection?.let { listener.connectionReleased(call, it) }
        return insides.release(call, standIn, e)
    }

    /** Calls [poll], which asks native code, until it returns true. */
    inline fun await(timeout: Timeout, poll: () -> Boolean) {
        val since = System.nanoTime()
        while (true) {
            val seen = signal.wakes
            try {
                if (poll()) return
            } catch (e: IOException) {
                throw translate(e)
            }
            pause(seen, since, timeout)
        }
    }

    /** As in OkHttp 5, the read timeout starts only once a duplex request's body has ended. */
    inline fun awaitResponse(timeout: Timeout, poll: () -> Boolean) {
        var ready = false
        if (duplexOpen) await(Timeout.NONE) { poll().also { ready = it } || !duplexOpen }
        if (!ready) await(timeout, poll)
    }

    fun pause(seen: Int, since: Long, timeout: Timeout) {
        val now = System.nanoTime()
        var left = if (timeout.timeoutNanos() == 0L) Long.MAX_VALUE else timeout.timeoutNanos() - (now - since)
        if (timeout.hasDeadline()) left = minOf(left, timeout.deadlineNanoTime() - now)
        if (left <= 0) throw SocketTimeoutException("timeout")
        signal.await(seen, left)
    }

    /** What the app is to see of an exception from [Native]. */
    fun translate(e: IOException): IOException {
        if (e.kind == "panic") engine.panicked(e)
        return when {
            canceled -> IOException("Canceled")
            e.kind == "protocol" || e.kind == "body" -> ProtocolException(e.message)
            else -> Http3Exception(e.kind, e.message)
        }
    }

    private fun cancel() {
        canceled = true
        exchange.abandon()
        sideCall?.cancel()
        signal.wake()
    }

    /** OkHttp's calls on the stand-in's codec. */
    override fun invoke(proxy: Any, method: Method, arguments: Array<Any?>?): Any? = when (method.name) {
        "cancel" -> cancel()
        "trailers" -> checkNotNull(source?.trailers) { "too early; can't read the trailers yet" }
        "toString" -> "Fulmar"
        "hashCode" -> hashCode()
        "equals" -> proxy === arguments!![0]
        else -> null
    }

    private companion object {
        const val WHOLE_BODY = 64 * 1024L

        /** Time enough for the core to act on a lookup or a connection that has just ended. */
        const val REPRIEVE_NANOS = 100_000_000L
    }
}

internal fun timeout(millis: Int): Timeout = Timeout().timeout(millis.toLong(), TimeUnit.MILLISECONDS)
