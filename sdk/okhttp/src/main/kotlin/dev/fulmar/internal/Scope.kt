package dev.fulmar.internal

import dev.fulmar.LocalProxy
import okhttp3.Dns
import okhttp3.HttpUrl
import okhttp3.OkHttpClient
import okio.Buffer
import java.net.InetAddress
import java.util.concurrent.ConcurrentHashMap
import java.util.concurrent.CopyOnWriteArrayList
import java.util.concurrent.CopyOnWriteArraySet

/** The connections of calls with equal [Access], and what the core asks of OkHttp to make them. */
internal class Scope(engine: Long, private val access: Access, client: OkHttpClient, private val settings: Settings) : Host() {
    val tcp = TcpLeg(access, client)
    val trust = Trust(access, tcp.client)

    /** For each host, the call that hears of the connection being made. */
    val dials = ConcurrentHashMap<String, Dial>()

    /** Hosts with a lookup or a TCP connection under way, once for each. */
    private val busy = CopyOnWriteArrayList<String>()
    private val certificateWanted = CopyOnWriteArraySet<HttpUrl>()

    val handle = Native.openScope(engine, this)

    /** Guarded by `this`. */
    private var proxy: LocalProxy? = null

    @Synchronized
    fun close() {
        quietly { Native.closeScope(handle) }
        proxy?.close()
    }

    fun openProxy() = LocalProxy(reader(Native.openProxy(handle)))

    @Synchronized
    private fun door(tunnel: Long) = Door(proxy ?: openProxy().also { proxy = it }, tunnel)

    /** Null if the core has chosen the direct way for [exchange]. */
    fun doorFor(exchange: Exchange): Door? {
        if (settings.relay != null) quietly { Native.tunnel(exchange.handle).let { if (it >= 0) return door(it) } }
        return null
    }

    fun relays(url: HttpUrl): Boolean {
        if (settings.relay != null) quietly { return Native.relays(handle, message { text(url.host).number(url.port) }) != 0 }
        return false
    }

    /** For a call that the core doesn't see. Null if it is to go directly. */
    fun doorTo(url: HttpUrl): Door? {
        if (relays(url)) quietly { return door(Door.ANY) }
        return null
    }

    fun preconnect(url: HttpUrl) = Native.preconnect(handle, message { text(origin(url.host, url.port).toString()) })

    fun isReaching(host: String) = host in busy

    fun wantsClientCertificate(url: HttpUrl) = certificateWanted.any { it.host == url.host && it.port == url.port }

    fun sentClientCertificate(url: HttpUrl) = certificateWanted.add(origin(url.host, url.port))

    override fun call(what: Int, handle: Long, message: ByteArray?): ByteArray? {
        val question = reader(message)
        when (what) {
            VERIFY -> return trust.objection(question.text(), question.readByteString()).toByteArray()
            MAY_DIAL -> if (access.obstacle(origin(question.text(), question.number()), settings.socketFactories) != null) return null
            RESOLVE_METERED -> if (access.dns === Dns.SYSTEM && settings.link != null) answerLater(what, handle, question) else return null
            MEASURE -> Background.workers.execute { tcp.measure(Exchange(handle, null, null)) }
            else -> answerLater(what, handle, question)
        }
        return ByteArray(0)
    }

    private fun answerLater(what: Int, question: Long, about: Buffer) {
        val host = about.text()
        val port = about.number()
        Background.workers.execute {
            var answer = message { text("it ended abruptly") }
            busy.add(host)
            try {
                answer =
                    message {
                        text("")
                        when (what) {
                            RESOLVE -> resolve(host, port, this)
                            RESOLVE_METERED -> addresses(settings.link!!.lookUp(host))
                            CONNECT -> tcp.connect(origin(host, port))
                            CONNECT_RELAYED -> tcp.connect(origin(host, port), door(about.readLong())).let { dials[host]?.tunnel = it }
                        }
                    }
            } catch (e: Exception) {
                // OkHttp meets the same failure when the call falls back to it, and throws it there.
                answer = message { text(e.toString()) }
            } finally {
                quietly { Native.answer(question, answer) }
                busy.remove(host)
            }
        }
    }

    private fun resolve(host: String, port: Int, answer: Buffer) {
        val dial = dials[host]
        dial?.lookupStarted()
        val records = Buffer()
        val addresses: List<InetAddress> =
            if (Insides.get().hasDnsRecords) DnsRecords(host, records).lookUp(access.dns, port) else access.dns.lookup(host)
        dial?.lookupEnded(addresses)
        answer.addresses(addresses)
        answer.writeAll(records)
    }

    private fun Buffer.addresses(all: List<InetAddress>) {
        number(all.size)
        for (address in all) bytes(address.address)
    }
}
