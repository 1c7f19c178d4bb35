package dev.fulmar.internal

import okhttp3.Call
import okhttp3.Connection
import okhttp3.EventListener
import okhttp3.HttpUrl
import java.io.IOException
import java.net.InetAddress
import java.net.InetSocketAddress
import java.net.Proxy

/** A call's events for a new connection. Lookups report from any thread, and the call's own emits. */
internal class Dial(
    private val call: Call,
    private val listener: EventListener,
    private val url: HttpUrl,
    private val signal: Signal,
    /** The call is to be relayed, so a lookup is only for the direct way that races it. */
    private val quiet: Boolean,
) {
    @Volatile private var lookingUp = false

    @Volatile private var found: List<InetAddress>? = null

    /** The connection that was made through the relay while the call waited. */
    @Volatile var tunnel: Connection? = null
    private var toldOfLookup = false
    private var connectingTo: InetSocketAddress? = null

    fun lookupStarted() {
        lookingUp = !quiet
        signal.wake()
    }

    fun lookupEnded(addresses: List<InetAddress>) {
        found = addresses
        signal.wake()
    }

    /** Emits what has happened since the last time. */
    fun catchUp() {
        if (lookingUp && !toldOfLookup) {
            toldOfLookup = true
            listener.proxySelectStart(call, origin(url.host, url.port))
            listener.proxySelectEnd(call, origin(url.host, url.port), listOf(Proxy.NO_PROXY))
            listener.dnsStart(call, url.host)
        }
        val addresses = found
        if (toldOfLookup && connectingTo == null && !addresses.isNullOrEmpty()) {
            listener.dnsEnd(call, url.host, addresses)
            connectStart(InetSocketAddress(addresses[0], url.port))
        }
    }

    private fun connectStart(address: InetSocketAddress) {
        connectingTo = address
        listener.connectStart(call, address, Proxy.NO_PROXY)
        listener.secureConnectStart(call)
    }

    /** [fresh] says that the connection was made while this call, the first in line, waited. */
    fun connected(connection: Connection, fresh: Boolean) {
        if (!fresh && !toldOfLookup) return
        catchUp()
        val address = connection.route().socketAddress
        if (connectingTo == null) connectStart(address)
        listener.secureConnectEnd(call, connection.handshake())
        listener.connectEnd(call, address, Proxy.NO_PROXY, connection.protocol())
    }

    fun relayed() {
        val made = tunnel ?: return
        val route = made.route()
        listener.connectStart(call, route.socketAddress, route.proxy)
        listener.secureConnectStart(call)
        listener.secureConnectEnd(call, made.handshake())
        listener.connectEnd(call, route.socketAddress, route.proxy, made.protocol())
    }

    fun abandoned(cause: IOException?) {
        listener.connectFailed(call, connectingTo ?: return, Proxy.NO_PROXY, null, cause ?: IOException("TCP takes the call"))
    }
}
