package dev.fulmar.internal

import okhttp3.Interceptor
import okhttp3.Response
import java.io.IOException

/**
 * Stands just before OkHttp's `ConnectInterceptor`. So redirects, authentication, cookies, gzip and
 * the cache all work above it, and falling back to TCP is `chain.proceed`.
 */
internal class Transport(private val engine: Engine, private val events: TcpEvents) : Interceptor {
    override fun intercept(chain: Interceptor.Chain): Response {
        val insides = Insides.get()
        events.reportTo(null)
        val scope = scope(chain, insides) ?: return chain.proceed(chain.request())
        return Hop(engine, scope, chain, insides, events).run()
    }

    /** Null if the request is OkHttp's alone. */
    private fun scope(chain: Interceptor.Chain, insides: Insides): Scope? {
        val request = chain.request()
        if (engine.active() == 0L || "upgrade".equals(request.header("Connection"), ignoreCase = true)) return null
        val client = insides.client(chain.call())
        val access = Access.of(client, chain.takeIf { insides.hasChainSettings })
        if (!access.isDirect(request.url)) return null
        return try {
            engine.scope(access, client)?.takeUnless { it.wantsClientCertificate(request.url) }
        } catch (_: IOException) {
            null
        }
    }
}
