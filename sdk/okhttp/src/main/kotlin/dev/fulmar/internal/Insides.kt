package dev.fulmar.internal

import okhttp3.Call
import okhttp3.EventListener
import okhttp3.Handshake
import okhttp3.Interceptor
import okhttp3.OkHttpClient
import okhttp3.Protocol
import okhttp3.Response
import okio.AsyncTimeout
import java.io.IOException
import java.lang.reflect.Field
import java.lang.reflect.InvocationHandler
import java.lang.reflect.InvocationTargetException
import java.lang.reflect.Method
import java.lang.reflect.Proxy

/**
 * Everything that is reached in OkHttp by reflection. `fulmar.pro` keeps the same names.
 *
 * All of it is looked up and checked at the start. If OkHttp's insides differ, Fulmar stays off.
 */
internal class Insides private constructor() {
    private val chainClass = Class.forName("okhttp3.internal.http.RealInterceptorChain")
    private val callClass = Class.forName("okhttp3.internal.connection.RealCall")
    private val exchangeClass = Class.forName("okhttp3.internal.connection.Exchange")
    private val codecClass = Class.forName("okhttp3.internal.http.ExchangeCodec")
    private val finderClass = Class.forName("okhttp3.internal.connection.ExchangeFinder")
    private val connectClass = Class.forName("okhttp3.internal.connection.ConnectInterceptor")

    private val interceptors = field(chainClass, "interceptors", List::class.java)
    private val client = field(callClass, "client", OkHttpClient::class.java)
    private val forWebSocket = field(callClass, "forWebSocket", Boolean::class.java)
    private val eventListener = field(callClass, "eventListener", EventListener::class.java)
    private val exchange = field(callClass, "exchange", exchangeClass)
    private val ownExchange = field(callClass, "interceptorScopedExchange", exchangeClass)
    private val finder = field(callClass, "exchangeFinder", finderClass)
    private val responseBodyOpen = field(callClass, "responseBodyOpen", Boolean::class.java)
    private val expectMoreExchanges = field(callClass, "expectMoreExchanges", Boolean::class.java)
    private val callDone = callClass.getDeclaredMethod("callDone", IOException::class.java).apply { isAccessible = true }
    private val plan = callClass.methods.first { it.name == "enterNetworkInterceptorExchange" }

    private val timeoutAt = field(AsyncTimeout::class.java, "timeoutAt", Long::class.java)

    private val exchangeParts = listOf(callClass, EventListener::class.java, finderClass, codecClass)
    private val newExchange = exchangeClass.constructors.first { new -> new.parameterTypes.all { it in exchangeParts } }

    /** From 5.4, an interceptor can change the `Dns`, the trust and more for one call. */
    val hasChainSettings = Interceptor.Chain::class.java.methods.any { it.name == "getDns" }

    private val canAddListener = Call::class.java.methods.any { it.name == "addEventListener" }

    /** From 5.5, a `Dns` can return HTTPS records. */
    val hasDnsRecords = optional("okhttp3.Dns\$Record\$ServiceMetadata") != null

    /** 4.12 has no `TrailersSource`, and asks the response's exchange. */
    private val responseExchange =
        if (optional("okhttp3.TrailersSource") == null) field(Response.Builder::class.java, "exchange", exchangeClass) else null

    private val blocklist = optional("okhttp3.internal.tls.CertificateBlocklist")?.getField("INSTANCE")?.get(null)
    private val isBlocklisted = blocklist?.javaClass?.getMethod("isBlocklisted", Handshake::class.java)

    val http3: Protocol = Protocol.values().firstOrNull { it.toString() == "h3" } ?: Protocol.QUIC

    /** Puts a transport where OkHttp would connect, unless the call has one. Returns false if it is not a plain call of OkHttp's. */
    fun insert(chain: Interceptor.Chain, engine: Engine): Boolean {
        if (!chainClass.isInstance(chain)) return false
        @Suppress("UNCHECKED_CAST")
        val list = interceptors.get(chain) as? ArrayList<Interceptor> ?: return false
        val index = list.indexOfFirst { connectClass.isInstance(it) }
        if (index > 0 && list[index - 1] !is Transport) list.add(index, Transport(engine, listenTo(chain.call())))
        return index > 0
    }

    private fun listenTo(call: Call): TcpEvents {
        if (canAddListener) return TcpEvents(EventListener.NONE).also { call.addEventListener(it) }
        return TcpEvents(listener(call)).also { eventListener.set(call, it) }
    }

    /** Whether the call timeout has run out. OkHttp then cancels the call, and says why only when it is over. */
    fun isOutOfTime(call: Call): Boolean {
        val timeout = call.timeout()
        return (timeout.timeoutNanos() != 0L || timeout.hasDeadline()) && System.nanoTime() - timeoutAt.getLong(timeout) >= 0
    }

    fun client(call: Call) = client.get(call) as OkHttpClient

    fun isWebSocket(call: Call) = forWebSocket.getBoolean(call)

    /** Whether OkHttp has found a connection for the call's present request. */
    fun hasExchange(call: Call) = ownExchange.get(call) != null

    /** Has OkHttp connect by the proxy settings of [via], or with null by the call's own. Returns the chain to go on with. */
    fun replan(chain: Interceptor.Chain, via: OkHttpClient?): Interceptor.Chain {
        val call = chain.call()
        val own = client(call)
        var next = chain
        if (via != null && hasChainSettings) {
            next = next.withProxy(via.proxy).withProxySelector(via.proxySelector)
            next = next.withProxyAuthenticator(via.proxyAuthenticator).withDns(via.dns)
        }
        // Before 5.4 the settings are read from the client, and only in this method.
        if (via != null && !hasChainSettings) client.set(call, via)
        try {
            plan.invokeBare(call, *arrayOf(chain.request(), true, next).copyOf(plan.parameterTypes.size))
        } finally {
            if (client(call) !== own) client.set(call, own)
        }
        return next
    }

    fun retriesOnConnectionFailure(chain: Interceptor.Chain) =
        if (hasChainSettings) chain.retryOnConnectionFailure else client(chain.call()).retryOnConnectionFailure

    fun listener(call: Call) = eventListener.get(call) as EventListener

    /** Whether OkHttp itself refuses these certificates, whoever trusts them. */
    fun isBlocked(handshake: Handshake) = isBlocklisted?.invoke(blocklist, handshake) == true

    /**
     * Gives [call] a stand-in for an exchange, whose codec is [codec]. Until [release], OkHttp keeps
     * the call's timeout running, holds back its last event, and passes on `cancel` at once.
     */
    fun hold(call: Call, codec: InvocationHandler): Any {
        val parts = arrayOf(call, listener(call), finder.get(call), implement(codecClass, codec))
        val types = newExchange.parameterTypes
        val standIn = newExchange.newInstance(*Array(types.size) { parts[exchangeParts.indexOf(types[it])] })
        synchronized(call) {
            exchange.set(call, standIn)
            responseBodyOpen.setBoolean(call, true)
        }
        return standIn
    }

    /** Ends the call if nothing follows. Returns [e], or what OkHttp makes of it after a call timeout. */
    fun release(call: Call, standIn: Any, e: IOException?): IOException? {
        synchronized(call) {
            // OkHttp lets go by itself when it moves on from a response that is still open.
            if (exchange.get(call) !== standIn) return e
            exchange.set(call, null)
            responseBodyOpen.setBoolean(call, false)
            if (expectMoreExchanges.getBoolean(call)) return e
        }
        return callDone.invokeBare(call, e) as IOException?
    }

    fun addTrailers(response: Response.Builder, standIn: Any, body: ResponseSource) {
        if (responseExchange != null) responseExchange.set(response, standIn) else Trailers.add(response, body)
    }

    private fun field(owner: Class<*>, name: String, type: Class<*>): Field {
        val field = owner.getDeclaredField(name)
        if (field.type != type) throw NoSuchFieldException("$name is a ${field.type}")
        return field.apply { isAccessible = true }
    }

    private fun optional(name: String): Class<*>? = try {
        Class.forName(name)
    } catch (_: ClassNotFoundException) {
        null
    }

    companion object {
        private var checked: Insides? = null

        /** @throws IOException if this is not an OkHttp that Fulmar knows. */
        @Synchronized
        fun get(): Insides {
            try {
                return checked ?: Insides().also { checked = it }
            } catch (e: Exception) {
                throw IOException("this OkHttp is not one that it knows, or was shrunk without its keep rules ($e)", e)
            }
        }
    }
}

/** An instance of an interface that gains methods from one version to the next. */
internal fun <T> implement(type: Class<T>, handler: InvocationHandler): T =
    type.cast(Proxy.newProxyInstance(type.classLoader, arrayOf(type), handler))!!

/** Like `invoke`, but what the method throws is not wrapped. */
internal fun Method.invokeBare(target: Any, vararg arguments: Any?): Any? {
    try {
        return invoke(target, *arguments)
    } catch (e: InvocationTargetException) {
        throw e.targetException
    }
}
