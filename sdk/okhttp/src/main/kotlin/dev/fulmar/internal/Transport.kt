package dev.fulmar.internal

import dev.fulmar.Bypass
import dev.fulmar.Delivery
import okhttp3.Interceptor
import okhttp3.Request
import okhttp3.Response

/**
 * Stands just before OkHttp's `ConnectInterceptor`. So redirects, authentication, cookies, gzip and
 * the cache all work above it, and falling back to TCP is `chain.proceed`.
 */
internal class Transport(private val engine: Engine, private val events: TcpEvents) : Interceptor {
    override fun intercept(chain: Interceptor.Chain): Response {
        val insides = Insides.get()
        events.reportTo(null)
        val request = chain.request()
        val client = insides.client(chain.call())
        val access = Access.of(client, chain.takeIf { insides.hasChainSettings })
        (engine.whyOff() ?: obstacle(request, access))?.let { return engine.bypasses.proceed(chain, it) }
        val scope = engine.scope(access, client) ?: return engine.bypasses.proceed(chain, Bypass.CLOSED)
        if (scope.wantsClientCertificate(request.url)) return engine.bypasses.proceed(chain, Bypass.CLIENT_CERTIFICATE)
        return Hop(engine, scope, chain, insides, events).run()
    }

    private fun obstacle(request: Request, access: Access): Bypass? = when {
        request.tag(Delivery::class.java) == Delivery.TCP_ONLY -> Bypass.TCP_ONLY
        "upgrade".equals(request.header("Connection"), ignoreCase = true) -> Bypass.UNSUPPORTED
        else -> access.obstacle(request.url, engine.settings.socketFactories)
    }
}
