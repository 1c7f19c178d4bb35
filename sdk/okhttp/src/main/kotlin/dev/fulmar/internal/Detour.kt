package dev.fulmar.internal

import okhttp3.Interceptor
import okhttp3.Response
import java.io.IOException
import java.net.ProtocolException

/** Takes a call's requests through the relay, by having OkHttp plan their connections anew. */
internal class Detour(private val insides: Insides) {
    private var isPlanned = false

    /** The rest of the call goes directly then, and OkHttp's own limit on retries holds again. */
    var hasFailed = false
        private set

    /** Gives the call its own way back. */
    fun undo(chain: Interceptor.Chain) {
        if (isPlanned) insides.replan(chain, null)
        isPlanned = false
    }

    fun proceed(chain: Interceptor.Chain, door: Door): Response {
        isPlanned = true
        val response =
            try {
                insides.replan(chain, door.lead(insides.client(chain.call()).newBuilder()).build()).proceed(chain.request())
            } catch (e: Exception) {
                hasFailed = true
                // OkHttp 4 wraps a failure to connect.
                val cause = e as? IOException ?: e.cause as? IOException ?: throw e
                throw if (insides.hasExchange(chain.call()) || chain.call().isCanceled()) e else Unconnected(cause)
            }
        if (response.code != 407) return response
        // OkHttp would take it for a proxy's, and might send the origin the app's proxy credentials.
        response.close()
        throw ProtocolException(NOT_A_PROXY)
    }

    /** No connection was made, so nothing was sent. The app never sees it. */
    class Unconnected(cause: IOException) : IOException(cause)
}

internal const val NOT_A_PROXY = "Received HTTP_PROXY_AUTH (407) code while not using proxy"
