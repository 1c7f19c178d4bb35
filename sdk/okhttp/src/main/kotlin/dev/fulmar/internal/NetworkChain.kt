package dev.fulmar.internal

import okhttp3.Connection
import okhttp3.Interceptor
import okhttp3.Request
import okhttp3.Response
import java.lang.reflect.InvocationHandler
import java.lang.reflect.Method

/** Runs the app's network interceptors around [hop], under OkHttp's rules for them. */
internal class NetworkChain private constructor(
    private val hop: Hop,
    private val outer: Interceptor.Chain,
    private val connection: Connection,
    private val interceptors: List<Interceptor>,
    private val index: Int,
    private val request: Request,
) : InvocationHandler {
    private var calls = 0

    override fun invoke(proxy: Any, method: Method, arguments: Array<Any?>?): Any? = when (val name = method.name) {
        "request" -> request
        "connection" -> connection
        "proceed" -> proceed(arguments!![0] as Request)
        "equals" -> proxy === arguments!![0]
        else -> {
            check(!name.startsWith("with")) { "${name.removePrefix("with")} can't be adjusted in a network interceptor" }
            method.invokeBare(outer, *arguments.orEmpty())
        }
    }

    private fun proceed(next: Request): Response {
        val interceptor = interceptors[index]
        check(next.url.host == request.url.host && next.url.port == request.url.port) {
            "network interceptor $interceptor must retain the same host and port"
        }
        check(++calls == 1) { "network interceptor $interceptor must call proceed() exactly once" }
        return run(hop, outer, connection, interceptors, index + 1, next)
    }

    companion object {
        fun run(
            hop: Hop,
            outer: Interceptor.Chain,
            connection: Connection,
            interceptors: List<Interceptor>,
            index: Int,
            request: Request,
        ): Response {
            val interceptor = interceptors.getOrNull(index) ?: return hop.callServer(request)
            val chain = NetworkChain(hop, outer, connection, interceptors, index, request)
            val response: Response? = interceptor.intercept(implement(Interceptor.Chain::class.java, chain))
            if (response == null) throw NullPointerException("interceptor $interceptor returned null")
            check(chain.calls == 1) { "network interceptor $interceptor must call proceed() exactly once" }
            return response
        }
    }
}
