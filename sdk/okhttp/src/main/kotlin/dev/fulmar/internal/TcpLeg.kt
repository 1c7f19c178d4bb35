package dev.fulmar.internal

import okhttp3.Authenticator
import okhttp3.Call
import okhttp3.Connection
import okhttp3.CookieJar
import okhttp3.Dispatcher
import okhttp3.EventListener
import okhttp3.HttpUrl
import okhttp3.Interceptor
import okhttp3.OkHttpClient
import okhttp3.Request
import okhttp3.Response
import okio.blackholeSink
import okio.buffer
import java.io.IOException
import java.net.InetSocketAddress
import java.net.NetworkInterface
import java.net.Proxy
import java.util.concurrent.TimeUnit

/** Calls of our own over the app's TCP connections: to race, to measure, and to carry on after HTTP/3. */
internal class TcpLeg(access: Access, original: OkHttpClient) {
    /** It shares the app's pool, and does nothing that was done to the request already. */
    val client: OkHttpClient =
        original
            .newBuilder()
            .apply {
                interceptors().clear()
                networkInterceptors().clear()
            }.dispatcher(Dispatcher())
            .eventListener(EventListener.NONE)
            .cache(null)
            .cookieJar(CookieJar.NO_COOKIES)
            .authenticator(Authenticator.NONE)
            .followRedirects(false)
            .callTimeout(0, TimeUnit.SECONDS)
            .dns(access.dns)
            .sslSocketFactory(access.tls!!, access.trustManager!!)
            .hostnameVerifier(access.hostnameVerifier)
            .certificatePinner(access.pinner)
            .socketFactory(access.sockets)
            .proxy(access.proxy)
            .proxySelector(access.proxySelector)
            .connectionPool(access.pool)
            .build()

    // The timeouts and protocols of the latest call. The core doesn't say which call a connection is for.
    @Volatile private var connectMillis = original.connectTimeoutMillis

    @Volatile private var readMillis = original.readTimeoutMillis

    @Volatile private var protocols = original.protocols

    fun follow(chain: Interceptor.Chain, caller: OkHttpClient) {
        protocols = caller.protocols
        connectMillis = chain.connectTimeoutMillis()
        readMillis = chain.readTimeoutMillis()
    }

    fun newCall(chain: Interceptor.Chain, request: Request, listener: EventListener): Call =
        timed(chain.connectTimeoutMillis(), chain.readTimeoutMillis())
            .eventListener(listener)
            .writeTimeout(chain.writeTimeoutMillis().toLong(), TimeUnit.MILLISECONDS)
            .build()
            .newCall(request)

    private fun timed(connect: Int, read: Int) = client
        .newBuilder()
        .protocols(protocols)
        .connectTimeout(connect.toLong(), TimeUnit.MILLISECONDS)
        .readTimeout(read.toLong(), TimeUnit.MILLISECONDS)

    /** Leaves a connection to [origin] in the pool, and sends no request. */
    fun connect(origin: HttpUrl) {
        val opener = Opener()
        val connection = opener.open(timed(connectMillis, readMillis), origin)
        if (opener.dialed) return
        // A pooled connection says nothing about the network as it is now.
        val fresh = client.socketFactory.createSocket()
        val from = fresh.use { it.apply { connect(connection.route().socketAddress, connectMillis) }.localAddress }
        // If its address has gone, OkHttp would find out only when the next call on it timed out.
        val pooled = connection.socket()
        if (pooled.localAddress == from || NetworkInterface.getByInetAddress(pooled.localAddress) != null) return
        pooled.close()
        connect(origin)
    }

    /** The same through the relay. */
    fun connect(origin: HttpUrl, door: Door): Connection = Opener().open(door.lead(timed(connectMillis, readMillis)), origin)

    private class Opener :
        EventListener(),
        Interceptor {
        @Volatile var dialed = false
        private var connection: Connection? = null

        fun open(client: OkHttpClient.Builder, origin: HttpUrl): Connection {
            client.eventListener(this).addNetworkInterceptor(this).retryOnConnectionFailure(true)
            try {
                client.build().newCall(Request.Builder().url(origin).build()).execute().close()
            } catch (e: IOException) {
                if (connection == null) throw e
            }
            return connection!!
        }

        override fun connectStart(call: Call, inetSocketAddress: InetSocketAddress, proxy: Proxy) {
            dialed = true
        }

        override fun intercept(chain: Interceptor.Chain): Response {
            connection = chain.connection()
            // OkHttp never retries this kind.
            throw java.net.ProtocolException("connected")
        }
    }

    /** Fetches a part of a body only to time it. */
    fun measure(exchange: Exchange) {
        try {
            val response = client.newBuilder().protocols(protocols).build().newCall(exchange.tcpRequest()).execute()
            response.use { TcpSource(exchange, it, it.headers, strict = true).buffer().readAll(blackholeSink()) }
        } catch (e: IOException) {
            exchange.fail(e)
        } finally {
            exchange.end(Native.CANCELED)
        }
    }
}
