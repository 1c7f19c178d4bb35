package dev.fulmar.internal

import dev.fulmar.Bypass
import okhttp3.Interceptor
import okhttp3.Response

/** The app's interceptor, which only puts a [Transport] in its place in each call. */
internal class Entrance(private val engine: Engine) : Interceptor {
    override fun intercept(chain: Interceptor.Chain): Response {
        val why =
            when {
                chain.connection() != null -> Bypass.NETWORK_INTERCEPTOR
                else -> engine.awaitWhyOff() ?: Bypass.UNSUPPORTED.takeUnless { Insides.get().insert(chain, engine) }
            }
        return if (why == null) chain.proceed(chain.request()) else engine.bypasses.proceed(chain, why)
    }
}
