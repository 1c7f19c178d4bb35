package dev.fulmar.internal

import dev.fulmar.Bypass
import dev.fulmar.Fulmar
import okhttp3.Interceptor
import okhttp3.Response
import java.util.concurrent.CopyOnWriteArraySet

/** The one way for a call to go to OkHttp untouched, so that the app always hears why. */
internal class Bypasses(private val listener: Fulmar.BypassListener?) {
    private val warned = CopyOnWriteArraySet<Bypass>()

    fun proceed(chain: Interceptor.Chain, why: Bypass): Response {
        tell(chain, why)
        return chain.proceed(chain.request())
    }

    fun tell(chain: Interceptor.Chain, why: Bypass) {
        // These two cost an app all of its HTTP/3, and one line mends each.
        val advice =
            when (why) {
                Bypass.NETWORK_INTERCEPTOR -> "Fulmar does nothing as a network interceptor: use addInterceptor"
                Bypass.SOCKET_FACTORY -> "Fulmar leaves a client with its own SocketFactory to TCP: see Builder.allowSocketFactory"
                else -> null
            }
        if (advice != null && warned.add(why)) warn(advice)
        logging("tell its bypass listener") { listener?.onBypass(chain.call(), why) }
    }
}
