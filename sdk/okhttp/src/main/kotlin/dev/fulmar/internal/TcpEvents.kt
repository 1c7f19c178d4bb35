package dev.fulmar.internal

import okhttp3.Call
import okhttp3.EventListener
import okhttp3.Protocol
import java.net.InetAddress
import java.net.InetSocketAddress
import java.net.Proxy

/** Takes from OkHttp's events what the record of a request on TCP would otherwise lack. */
internal class TcpEvents(next: EventListener) : ForwardingListener(next) {
    @Volatile private var exchange = 0L

    @Volatile private var lookupStart = 0L

    /** Of the first attempt, since the call waits for all of them. */
    @Volatile private var connectStart: Long? = null

    /** Later events are [exchange]'s, or with null nobody's. */
    fun reportTo(exchange: Exchange?) {
        this.exchange = exchange?.handle ?: 0
        connectStart = null
    }

    override fun dnsStart(call: Call, domainName: String) {
        super.dnsStart(call, domainName)
        lookupStart = System.nanoTime()
    }

    override fun dnsEnd(call: Call, domainName: String, inetAddressList: List<InetAddress>) {
        report(Native.LOOKUP_NANOS, System.nanoTime() - lookupStart)
        super.dnsEnd(call, domainName, inetAddressList)
    }

    override fun connectStart(call: Call, inetSocketAddress: InetSocketAddress, proxy: Proxy) {
        super.connectStart(call, inetSocketAddress, proxy)
        connectStart = connectStart ?: System.nanoTime()
    }

    override fun connectEnd(call: Call, inetSocketAddress: InetSocketAddress, proxy: Proxy, protocol: Protocol?) {
        connectStart?.let { report(Native.HANDSHAKE_NANOS, System.nanoTime() - it) }
        super.connectEnd(call, inetSocketAddress, proxy, protocol)
    }

    override fun requestBodyEnd(call: Call, byteCount: Long) {
        report(Native.BYTES_SENT, byteCount)
        super.requestBodyEnd(call, byteCount)
    }

    private fun report(which: Int, figure: Long) = quietly { if (exchange != 0L) Native.tcpFigure(exchange, which, figure) }
}
