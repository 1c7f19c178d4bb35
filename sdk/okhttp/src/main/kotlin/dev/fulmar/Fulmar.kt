package dev.fulmar

import dev.fulmar.internal.Engine
import dev.fulmar.internal.Entrance
import dev.fulmar.internal.HOST_NAME
import dev.fulmar.internal.Platform
import dev.fulmar.internal.Settings
import dev.fulmar.internal.origin
import okhttp3.Call
import okhttp3.HttpUrl
import okhttp3.HttpUrl.Companion.toHttpUrlOrNull
import okhttp3.Interceptor
import okhttp3.OkHttpClient
import java.io.Closeable
import java.io.File
import java.io.IOException
import java.io.InputStream
import java.util.Locale
import java.util.concurrent.Callable
import java.util.concurrent.Future
import java.util.concurrent.TimeUnit
import javax.net.SocketFactory

/**
 * Carries OkHttp's calls over HTTP/3 where that works, and leaves them to OkHttp where it doesn't.
 *
 * ```java
 * Fulmar fulmar = new Fulmar.Builder().build();
 * OkHttpClient client = new OkHttpClient.Builder().addInterceptor(fulmar.interceptor()).build();
 * ```
 *
 * One instance serves any number of clients and threads. On Android, start with [FulmarAndroid].
 */
public class Fulmar private constructor(private val engine: Engine) : Closeable {
    private val interceptor = Entrance(engine)

    /** For `OkHttpClient.Builder.addInterceptor`. Its place among the others doesn't matter. */
    public fun interceptor(): Interceptor = interceptor

    /** While false, calls go to OkHttp untouched. Those in flight finish as they began. */
    public var isEnabled: Boolean
        get() = engine.enabled
        set(value) = engine.enable(value)

    /** Whether calls can use HTTP/3 now: it is enabled and open, and its native library is loaded. */
    public val isActive: Boolean
        get() = whyOff() == null

    /** Why [isActive] is false, or null. */
    public fun whyOff(): Bypass? = engine.whyOff()

    /**
     * Replaces the policy document, and stores it. This writes a file, so keep it off the main thread.
     *
     * One that says `kill` also keeps the native library from being loaded, now and in later runs.
     *
     * @throws IllegalArgumentException if it is malformed. While the native library is not loaded it
     *     is only stored, and then a malformed one costs a log line.
     */
    public fun setPolicy(json: String): Unit = engine.setPolicy(json)

    /**
     * The policy's arm for [host]: `tcp`, `http3`, `http3-no-repair` or `http3-no-relay`. Like a call, it
     * waits for a library that is loading, so don't ask on the main thread at the app's start.
     */
    public fun arm(host: String): String = engine.arm(host)

    /** While on, no bytes are spent on copies or repair. Android's own Data Saver does the same. */
    public fun setDataSaver(on: Boolean): Unit = engine.setDataSaver(app = on)

    /** Opens the connection that [client] would use for [url], in the background. */
    public fun preconnect(client: OkHttpClient, url: HttpUrl): Unit = engine.preconnect(client, url)

    /**
     * Connects over HTTP/3, in the background, to the first four origins that the last launch used, and notes
     * this launch's for the next. It needs a state directory, and only the first call counts.
     *
     * The connections are [client]'s own: its proxy, `Dns`, trust and pins decide about them, and only
     * clients that share those use them.
     */
    public fun warmStart(client: OkHttpClient): Unit = engine.warmStart(client)

    /**
     * For a logout: closes each HTTP/3 connection once its calls are over, and forgets session tickets, address
     * tokens and the warm start. This deletes a file. For TCP, call `ConnectionPool.evictAll` too.
     */
    public fun evictConnections(): Unit = engine.evictConnections()

    /**
     * Listens on loopback as an HTTP proxy that leads to the relay, for stacks that take a proxy and nothing else. The relay is
     * reached with [client]'s `Dns`, trust and pins. It waits for the native library to load, so keep it off the main thread.
     *
     * @throws IOException if Fulmar is off, or [client] has a proxy of its own.
     * @throws IllegalStateException without [Builder.relay].
     */
    @Throws(IOException::class)
    public fun localProxy(client: OkHttpClient): LocalProxy = engine.localProxy(client)

    /** The bytes that this instance has moved over cellular while another network was the default, both ways. */
    public fun meteredBytes(): Long = engine.meteredBytes()

    /** Changes the most that [meteredBytes] may come to. */
    public fun setMeteredBudget(bytes: Long): Unit = engine.setMeteredBudget(checkedBudget(bytes))

    /** How good the current network is. */
    public fun networkQuality(): NetworkQuality = engine.quality()

    /** The records of the last 128 requests, oldest first. Each is a JSON object. */
    public fun recentRecords(): List<String> = engine.recentRecords()

    /**
     * Fetches, checks, stores and loads the native library in the background, for an app that ships
     * without it. [download] is not called if the library is already there.
     *
     * The result fails with an `IOException` if the file has none of [Builder.libraryDigests].
     *
     * @throws IllegalStateException if there are no digests or no state directory.
     */
    public fun installLibrary(download: Callable<InputStream>): Future<*> = engine.install(download)

    /** Runs [loader] in the background to load the native library, as after Play Feature Delivery. */
    public fun loadLibrary(loader: Runnable): Future<*> = engine.loadWith(loader)

    /** Later calls go to OkHttp untouched, and those in flight finish. With none, it waits for the state to be written. */
    override fun close(): Unit = engine.close()

    /** Told of each request that ends, on one background thread. */
    public fun interface RecordListener {
        /** [json] is one object, with no query string, header or body in it. */
        public fun onRecord(json: String)
    }

    /** Like [RecordListener], but the record is typed and has its call's request. */
    public fun interface RequestListener {
        public fun onRequest(record: RequestRecord)
    }

    /** Told of each call that is left to OkHttp untouched, on the call's own thread, before it is sent. */
    public fun interface BypassListener {
        public fun onBypass(call: Call, why: Bypass)
    }

    public class Builder {
        private val settings = Settings()

        /**
         * Says that `https://host:port` speaks HTTP/3, so that its first call can use it.
         *
         * @throws IllegalArgumentException if [host] is not one name or address. A pattern is not.
         */
        public fun hint(host: String, port: Int): Builder = apply { settings.hints += checked(host, port) }

        /**
         * Reaches [hosts] through the edge at [url], which is `https://HOST` or `https://HOST:PORT`, unless they are hinted or known to
         * be Fulmar edges. Each is a name, `*.` and a name for all below that, or `*` for all. OkHttp still does their TLS, and they
         * are reached directly whenever the relay fails or proves slower.
         *
         * @throws IllegalArgumentException if one of them is malformed, or there are none or over 1,024.
         */
        public fun relay(url: String, vararg hosts: String): Builder {
            val parsed = url.toHttpUrlOrNull()
            require(parsed != null && parsed == checked(parsed.host, parsed.port)) { "a relay's URL is https://HOST or https://HOST:PORT" }
            require(hosts.size in 1..1024) { "a relay needs 1 to 1,024 hosts, and has ${hosts.size}" }
            settings.relayHosts =
                hosts.map { it.trim() }.map {
                    if (it == "*") it else (if (it.startsWith("*.")) "*." else "") + checked(it.removePrefix("*."), 443).host
                }
            return apply { settings.relay = parsed }
        }

        /** The token that the relay asks for. */
        public fun relayToken(token: String): Builder {
            require(token.trim().matches(Regex("[!-~]{1,4096}"))) { "a token is 1 to 4,096 ASCII characters, with no space" }
            return apply { settings.relayToken = token }
        }

        /**
         * Lets HTTP/3 use cellular beside the default network, for at most [budgetBytes]. It needs `FulmarAndroid`, Android 6 and the
         * permission `CHANGE_NETWORK_STATE`. On a plain JVM, [meteredInterface] is the name or address of the second link.
         */
        @JvmOverloads
        public fun multipath(mode: Multipath, budgetBytes: Long, meteredInterface: String = ""): Builder = apply {
            settings.meteredBudget = checkedBudget(budgetBytes)
            settings.multipath = mode
            settings.meteredInterface = meteredInterface
        }

        /** OkHttp takes more than the core does, and the core would refuse to start. */
        private fun checked(host: String, port: Int): HttpUrl {
            val origin = origin(host, port)
            val name = origin.host.removeSuffix(".")
            require(':' in name || (name.length <= 253 && HOST_NAME.matches(name))) { "not a host name or address: $host" }
            return origin
        }

        /** With false, no native code is loaded until [isEnabled] is set. */
        public fun enabled(enabled: Boolean): Builder = apply { settings.enabled = enabled }

        /** Where to keep what is learnt, the policy and the count of crashes. Without it nothing is stored. */
        public fun stateDirectory(directory: File): Builder = apply { settings.directory = directory }

        /** The policy until one is set with [setPolicy], now or in an earlier run. */
        public fun initialPolicy(json: String): Builder = apply { settings.policy = json }

        public fun recordListener(listener: RecordListener): Builder = apply { settings.listener = listener }

        public fun requestListener(listener: RequestListener): Builder = apply { settings.requestListener = listener }

        /** How long an unused HTTP/3 connection is kept. QUIC's own idle timeout ends it after 30 s at most. */
        public fun idleTimeout(timeout: Long, unit: TimeUnit): Builder {
            val millis = unit.toMillis(timeout)
            require(millis in 1..Int.MAX_VALUE) { "the idle timeout is not from 1 ms to 24 days: $timeout $unit" }
            return apply { settings.idleMillis = millis.toInt() }
        }

        /** Keeps HTTP/3 for Fulmar edges, and leaves other servers to TCP. Finding one out takes a handshake, which carries no call. */
        public fun edgesOnly(on: Boolean): Builder = apply { settings.edgesOnly = on }

        /** For debugging: writes a qlog of each HTTP/3 connection there, up to 256 MiB in all. */
        public fun qlogDirectory(directory: File): Builder = apply { settings.qlogDirectory = directory }

        /** For debugging: appends HTTP/3's TLS secrets to [file], until it has 16 MiB. Whoever has them can read the traffic. */
        public fun keyLog(file: File): Builder = apply { settings.keyLog = file }

        public fun bypassListener(listener: BypassListener): Builder = apply { settings.bypassListener = listener }

        /**
         * Says that [factory]'s sockets go straight to the default network, as a traffic tagger's do, so that
         * clients which have it may use HTTP/3. It makes none of the UDP sockets. It may be called for several.
         */
        public fun allowSocketFactory(factory: SocketFactory): Builder = apply { settings.socketFactories += factory }

        /** The SHA-256, in hex, of each native library that [installLibrary] may accept: one for each ABI. */
        public fun libraryDigests(vararg sha256: String): Builder {
            val digests = sha256.map { it.trim().lowercase(Locale.US) }
            for (digest in digests) {
                require(digest.length == 64 && digest.all { it in "0123456789abcdef" }) { "not a SHA-256: $digest" }
            }
            return apply { settings.digests = digests }
        }

        @JvmSynthetic
        internal fun platform(platform: Platform): Builder = apply { settings.platform = platform }

        /** Returns at once. Files are read and the native library is loaded in the background. */
        public fun build(): Fulmar = Fulmar(Engine(settings.copy()))
    }
}

private fun checkedBudget(bytes: Long) = bytes.also { require(it >= 0) { "a budget can't be negative: $it" } }
