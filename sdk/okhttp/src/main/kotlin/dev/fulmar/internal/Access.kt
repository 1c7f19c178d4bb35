package dev.fulmar.internal

import dev.fulmar.Bypass
import okhttp3.CertificatePinner
import okhttp3.ConnectionPool
import okhttp3.ConnectionSpec
import okhttp3.Dns
import okhttp3.HttpUrl
import okhttp3.Interceptor
import okhttp3.OkHttpClient
import java.net.Proxy
import java.net.ProxySelector
import javax.net.SocketFactory
import javax.net.ssl.HostnameVerifier
import javax.net.ssl.SSLSocketFactory
import javax.net.ssl.X509TrustManager

/** How a call reaches servers and judges them. Calls share connections only if theirs are equal. */
internal data class Access(
    val dns: Dns,
    val trustManager: X509TrustManager?,
    val tls: SSLSocketFactory?,
    val hostnameVerifier: HostnameVerifier,
    val pinner: CertificatePinner,
    val sockets: SocketFactory,
    val proxy: Proxy?,
    val proxySelector: ProxySelector,
    val pool: ConnectionPool,
    val specs: List<ConnectionSpec>,
) {
    val hasTls: Boolean get() = tls != null && trustManager != null

    /** Null if [url] is reached with TLS and no proxy. Any socket factory but those [allowed] may be one. */
    fun obstacle(url: HttpUrl, allowed: List<SocketFactory>): Bypass? = when {
        !url.isHttps || !hasTls -> Bypass.CLEARTEXT
        !isDirect(url) -> Bypass.PROXY
        sockets !in allowed -> Bypass.SOCKET_FACTORY
        else -> null
    }

    private fun isDirect(url: HttpUrl): Boolean {
        if (proxy != null) return proxy.type() == Proxy.Type.DIRECT
        try {
            val origin = origin(url.host, url.port).toUri()
            val first = if (origin.host == null) null else proxySelector.select(origin)?.firstOrNull()
            return first == null || first.type() == Proxy.Type.DIRECT
        } catch (_: RuntimeException) {
            // OkHttp may have a connection, and no need to ask. If it does ask, the caller gets the exception.
            return false
        }
    }

    companion object {
        /** [chain] is given where it has settings of its own. */
        fun of(client: OkHttpClient, chain: Interceptor.Chain?): Access {
            if (chain != null) {
                return with(chain) {
                    Access(
                        dns, x509TrustManagerOrNull, sslSocketFactoryOrNull, hostnameVerifier, certificatePinner,
                        socketFactory, proxy, proxySelector, connectionPool, client.connectionSpecs,
                    )
                }
            }
            return with(client) {
                Access(
                    dns, x509TrustManager, x509TrustManager?.let { sslSocketFactory }, hostnameVerifier, certificatePinner,
                    socketFactory, proxy, proxySelector, connectionPool, connectionSpecs,
                )
            }
        }
    }
}

internal fun origin(host: String, port: Int): HttpUrl = HttpUrl.Builder().scheme("https").host(host).port(port).build()

internal val HOST_NAME = Regex("""[a-z0-9_-]{1,63}(\.[a-z0-9_-]{1,63})*""")
