package dev.fulmar.internal

import okhttp3.Address
import okhttp3.Connection
import okhttp3.Handshake
import okhttp3.HttpUrl
import okhttp3.OkHttpClient
import okhttp3.Protocol
import okhttp3.Route
import java.net.InetAddress
import java.net.InetSocketAddress
import java.net.Proxy
import java.net.Socket
import java.net.SocketAddress

/** A QUIC connection, as event listeners and network interceptors see it. */
internal class Http3Connection(
    private val client: OkHttpClient,
    private val url: HttpUrl,
    private val server: InetSocketAddress,
    private val handshake: Handshake?,
    private val protocol: Protocol,
) : Connection {
    override fun route(): Route = with(client) {
        val address =
            Address(
                url.host, url.port, dns, socketFactory, sslSocketFactory, hostnameVerifier, certificatePinner,
                proxyAuthenticator, proxy, protocols, connectionSpecs, proxySelector,
            )
        Route(address, Proxy.NO_PROXY, server)
    }

    /** There is no TCP socket. This one is never connected, and only tells the server's address. */
    override fun socket(): Socket = object : Socket() {
        override fun getInetAddress(): InetAddress = server.address

        override fun getPort(): Int = server.port

        override fun getRemoteSocketAddress(): SocketAddress = server
    }

    override fun handshake(): Handshake? = handshake

    override fun protocol(): Protocol = protocol

    override fun toString() = "Connection{${url.host}:${url.port}, hostAddress=$server protocol=$protocol}"
}
