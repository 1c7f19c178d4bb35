package dev.fulmar.internal

import okhttp3.CipherSuite
import okhttp3.Handshake
import okhttp3.OkHttpClient
import okhttp3.TlsVersion
import okio.Buffer
import okio.ByteString
import java.security.cert.Certificate
import java.security.cert.CertificateFactory
import java.security.cert.X509Certificate
import javax.net.ssl.SSLPeerUnverifiedException
import javax.net.ssl.SSLSession

/** Judges certificates as OkHttp would: by the trust manager, the hostname verifier and the pins. */
internal class Trust(private val access: Access, private val client: OkHttpClient) {
    private class Known(val chain: ByteString, val suite: Int, val handshake: Handshake)

    private val known = LinkedHashMap<String, Known>(MAX_HOSTS, 1f, true)

    private val check = ChainCheck(access.trustManager!!)

    /** Why [chain] is not good for [host], or nothing. */
    fun objection(host: String, chain: ByteString): String {
        try {
            val certificates = parse(chain)
            check.run(certificates.toTypedArray(), host)
            if (!access.hostnameVerifier.verify(host, session(host, certificates))) return "Hostname $host not verified"
            if (Insides.get().isBlocked(describe(0, certificates))) return "Hostname $host not verified (blocklisted by OkHttp)"
            access.pinner.check(host, certificates)
            handshake(host, chain, 0)
            return ""
        } catch (e: Exception) {
            return e.toString()
        }
    }

    /** What was last seen of [host]. */
    @Synchronized
    fun latest(host: String): Handshake? = known[host]?.handshake

    /** [suite] is the cipher suite's number, or 0. */
    @Synchronized
    fun handshake(host: String, chain: ByteString, suite: Int): Handshake {
        val seen = known[host]?.takeIf { it.chain == chain }
        if (seen != null && (seen.suite == suite || suite == 0)) return seen.handshake
        val handshake = describe(suite, seen?.handshake?.peerCertificates ?: clean(host, parse(chain)))
        if (known.size == MAX_HOSTS) known.remove(known.keys.first())
        known[host] = Known(chain, suite, handshake)
        return handshake
    }

    /** OkHttp gives the chain up to its trusted root, or nothing if it finds none. */
    private fun clean(host: String, certificates: List<Certificate>): List<Certificate> = try {
        client.certificateChainCleaner?.clean(certificates, host) ?: certificates
    } catch (_: SSLPeerUnverifiedException) {
        emptyList()
    }

    private fun describe(suite: Int, certificates: List<Certificate>) =
        Handshake.get(TlsVersion.TLS_1_3, CipherSuite.forJavaName(suiteName(suite)), certificates, emptyList())

    private fun suiteName(suite: Int) = when (suite) {
        0x1301 -> "TLS_AES_128_GCM_SHA256"
        0x1302 -> "TLS_AES_256_GCM_SHA384"
        0x1303 -> "TLS_CHACHA20_POLY1305_SHA256"
        else -> "TLS_UNREPORTED"
    }

    private fun parse(chain: ByteString): List<X509Certificate> {
        val factory = CertificateFactory.getInstance("X.509")
        val rest = Buffer().write(chain)
        val certificates = ArrayList<X509Certificate>()
        while (!rest.exhausted()) certificates.add(factory.generateCertificate(rest.bytes().inputStream()) as X509Certificate)
        return certificates
    }

    /** As much of a session as a hostname verifier can ask about. */
    private fun session(host: String, certificates: List<X509Certificate>): SSLSession = implement(SSLSession::class.java) { _, method, _ ->
        when (method.name) {
            "getPeerCertificates" -> certificates.toTypedArray()
            "getPeerPrincipal" -> certificates[0].subjectX500Principal
            "getPeerHost", "toString" -> host
            "getProtocol" -> TlsVersion.TLS_1_3.javaName
            "getCipherSuite" -> suiteName(0)
            "isValid" -> true
            "hashCode" -> host.hashCode()
            "getLocalCertificates", "getLocalPrincipal" -> null
            else -> throw UnsupportedOperationException(method.name)
        }
    }

    private companion object {
        const val MAX_HOSTS = 64
    }
}
