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
    private val insides = Insides.get()
    private val detour = Detour(insides)

    override fun intercept(chain: Interceptor.Chain): Response = try {
        carry(chain)
    } catch (_: Detour.Unconnected) {
        carry(chain)
    }

    private fun carry(chain: Interceptor.Chain): Response {
        events.reportTo(null)
        detour.undo(chain)
        val request = chain.request()
        val client = insides.client(chain.call())
        val access = Access.of(client, chain.takeIf { insides.hasChainSettings })
        val upgrades = insides.isWebSocket(chain.call()) || "upgrade".equals(request.header("Connection"), ignoreCase = true)
        val why = engine.whyOff() ?: obstacle(request, access) ?: Bypass.UNSUPPORTED.takeIf { upgrades && engine.settings.relay == null }
        if (why != null) return engine.bypasses.proceed(chain, why)
        val scope = engine.scope(access, client) ?: return engine.bypasses.proceed(chain, Bypass.CLOSED)
        if (!upgrades && !scope.wantsClientCertificate(request.url)) return Hop(engine, scope, chain, insides, events, detour).run()
        // These are OkHttp's alone, but its TLS can still cross the relay.
        if (!detour.hasFailed) engine.bypasses.tell(chain, if (upgrades) Bypass.UNSUPPORTED else Bypass.CLIENT_CERTIFICATE)
        val door = if (detour.hasFailed) null else scope.doorTo(request.url)
        return if (door == null) chain.proceed(request) else detour.proceed(chain, door)
    }

    private fun obstacle(request: Request, access: Access): Bypass? = when {
        request.tag(Delivery::class.java) == Delivery.TCP_ONLY -> Bypass.TCP_ONLY
        else -> access.obstacle(request.url, engine.settings.socketFactories)
    }
}
