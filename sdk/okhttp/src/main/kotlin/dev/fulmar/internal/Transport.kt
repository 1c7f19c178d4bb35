package dev.fulmar.internal

import okhttp3.Interceptor
import okhttp3.Response
import java.io.IOException

/**
 * Stands just before OkHttp's `ConnectInterceptor`. So redirects, authentication, cookies, gzip and
 * the cache all work above it, and falling back to TCP is `chain.proceed`.
 */
internal class Transport(private val engine: Engine) : Interceptor {
    /** The app's interceptor, which only puts the transport in its place. */
    inner class Entrance : Interceptor {
        @Volatile private var warned = false

        override fun intercept(chain: Interceptor.Chain): Response {
            if (chain.connection() != null) {
                if (!warned) warn("Fulmar does nothing as a network interceptor: use addInterceptor")
                warned = true
            } else if (engine.awaitActive() != 0L) {
                Insides.get().insert(chain, this@Transport)
            }
            return chain.proceed(chain.request())
        }
    }

    override fun intercept(chain: Interceptor.Chain): Response {
        val insides = Insides.get()
        val scope = scope(chain, insides) ?: return chain.proceed(chain.request())
        return Hop(engine, scope, chain, insides).run()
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
