package dev.fulmar.internal

import okhttp3.Interceptor
import okhttp3.Response

/** The app's interceptor, which only puts a [Transport] in its place in each call. */
internal class Entrance(private val engine: Engine) : Interceptor {
    @Volatile private var warned = false

    override fun intercept(chain: Interceptor.Chain): Response {
        if (chain.connection() != null) {
            if (!warned) warn("Fulmar does nothing as a network interceptor: use addInterceptor")
            warned = true
        } else if (engine.awaitActive() != 0L) {
            Insides.get().insert(chain, engine)
        }
        return chain.proceed(chain.request())
    }
}
