package dev.fulmar.internal

import dev.fulmar.LocalProxy
import okhttp3.Authenticator
import okhttp3.Credentials
import okhttp3.Dns
import okhttp3.OkHttpClient
import okhttp3.Request
import okhttp3.Response
import okhttp3.Route
import java.net.InetSocketAddress
import java.net.Proxy

/**
 * OkHttp's way into one of the core's tunnels, or with [ANY] into whatever the proxy finds best.
 *
 * OkHttp shares a connection only among calls with equal proxy authenticators, so each tunnel keeps to itself in the app's pool.
 */
internal data class Door(private val proxy: LocalProxy, private val tunnel: Long) : Authenticator {
    fun lead(client: OkHttpClient.Builder): OkHttpClient.Builder =
        client.proxy(Proxy(Proxy.Type.HTTP, InetSocketAddress("127.0.0.1", proxy.port))).proxyAuthenticator(this).dns(Dns.SYSTEM)

    override fun authenticate(route: Route?, response: Response): Request? {
        if (response.request.header(HEADER) != null) return null
        val credentials = Credentials.basic(if (tunnel == ANY) "any" else "tunnel-$tunnel", proxy.secret)
        return response.request.newBuilder().header(HEADER, credentials).build()
    }

    /** The generated one needs Android 7. */
    override fun hashCode() = tunnel.toInt()

    companion object {
        const val ANY = -1L
        private const val HEADER = "Proxy-Authorization"
    }
}
