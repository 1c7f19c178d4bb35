package dev.fulmar.internal

import okhttp3.HttpUrl
import okhttp3.OkHttpClient
import okio.Buffer
import java.net.InetAddress
import java.util.concurrent.ConcurrentHashMap
import java.util.concurrent.CopyOnWriteArrayList
import java.util.concurrent.CopyOnWriteArraySet
import javax.net.SocketFactory

/** The connections of calls with equal [Access], and what the core asks of OkHttp to make them. */
internal class Scope(engine: Long, private val access: Access, client: OkHttpClient, private val factories: List<SocketFactory>) : Host() {
    val tcp = TcpLeg(access, client)
    val trust = Trust(access, tcp.client)

    /** For each host, the call that hears of the connection being made. */
    val dials = ConcurrentHashMap<String, Dial>()

    /** Hosts with a lookup or a TCP connection under way, once for each. */
    private val busy = CopyOnWriteArrayList<String>()
    private val certificateWanted = CopyOnWriteArraySet<HttpUrl>()

    val handle = Native.openScope(engine, this)

    fun close() = quietly { Native.closeScope(handle) }

    fun preconnect(url: HttpUrl) = Native.preconnect(handle, message { text(origin(url.host, url.port).toString()) })

    fun isReaching(host: String) = host in busy

    fun wantsClientCertificate(url: HttpUrl) = certificateWanted.any { it.host == url.host && it.port == url.port }

    fun sentClientCertificate(url: HttpUrl) = certificateWanted.add(origin(url.host, url.port))

    override fun call(what: Int, handle: Long, message: ByteArray?): ByteArray? {
        val question = reader(message)
        when (what) {
            VERIFY -> return trust.objection(question.text(), question.readByteString()).toByteArray()
            MAY_DIAL -> if (access.obstacle(origin(question.text(), question.number()), factories) != null) return null
            MEASURE -> Background.workers.execute { tcp.measure(Exchange(handle, null, null)) }
            else -> answerLater(what, handle, question.text(), question.number())
        }
        return ByteArray(0)
    }

    private fun answerLater(what: Int, question: Long, host: String, port: Int) {
        Background.workers.execute {
            var answer = message { text("it ended abruptly") }
            busy.add(host)
            try {
                answer =
                    message {
                        text("")
                        if (what == RESOLVE) resolve(host, port, this) else tcp.connect(origin(host, port))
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
        answer.number(addresses.size)
        for (address in addresses) answer.bytes(address.address)
        answer.writeAll(records)
    }
}
