package dev.fulmar.internal

import android.net.http.X509TrustManagerExtensions
import android.os.Build
import java.security.cert.X509Certificate
import javax.net.ssl.X509TrustManager

/** Asks a trust manager about a chain, with the host if it takes one: Android's applies the network security configuration by it. */
internal class ChainCheck(private val manager: X509TrustManager) {
    private val extensions =
        try {
            // The stubs that an app's unit tests run on say 0, and would accept any chain.
            if (Build.VERSION.SDK_INT > 0) X509TrustManagerExtensions(manager) else null
        } catch (_: IllegalArgumentException) {
            null
        } catch (_: LinkageError) {
            null
        }

    /** From Android 7 [extensions] finds this method by itself. So only an app's own is found here, on a JVM or an older Android. */
    private val withHost =
        try {
            val types = arrayOf(Array<X509Certificate>::class.java, String::class.java, String::class.java)
            if (extensions == null) manager.javaClass.getMethod("checkServerTrusted", *types) else null
        } catch (_: NoSuchMethodException) {
            null
        }

    /** Throws what the trust manager throws. */
    fun run(chain: Array<X509Certificate>, host: String) {
        when {
            extensions != null -> extensions.checkServerTrusted(chain, AUTH_TYPE, host)
            withHost != null -> withHost.apply { isAccessible = true }.invokeBare(manager, chain, AUTH_TYPE, host)
            else -> manager.checkServerTrusted(chain, AUTH_TYPE)
        }
    }

    private companion object {
        /** What the JDK passes for TLS 1.3, whose suites name no key exchange. */
        const val AUTH_TYPE = "UNKNOWN"
    }
}
