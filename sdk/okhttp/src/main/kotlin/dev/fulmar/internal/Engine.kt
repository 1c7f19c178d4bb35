package dev.fulmar.internal

import dev.fulmar.Bypass
import dev.fulmar.LocalProxy
import dev.fulmar.NetworkQuality
import okhttp3.HttpUrl
import okhttp3.OkHttpClient
import java.io.Closeable
import java.io.File
import java.io.IOException
import java.io.InputStream
import java.util.concurrent.Callable
import java.util.concurrent.ExecutionException
import java.util.concurrent.Future
import java.util.concurrent.TimeUnit
import java.util.concurrent.TimeoutException
import java.util.concurrent.atomic.AtomicInteger

/** The life of one native client: loading, switching on and off, and what it was told meanwhile. */
internal class Engine(val settings: Settings) : Host() {
    val records = Records(settings)
    val bypasses = Bypasses(settings.bypassListener)
    private val directory by lazy { settings.directory ?: settings.platform?.stateDirectory() }
    private val startLock = Any()
    private val panics = AtomicInteger()

    @Volatile private var handle = 0L

    @Volatile private var starting: Future<*>? = null

    /** The app's way to load the library, kept for when Fulmar is switched on later. */
    @Volatile private var loader: Runnable? = null

    @Volatile private var closed = false

    /** What kept the native client from starting, as long as it has not. */
    @Volatile private var obstacle = Bypass.LOADING

    @Volatile var enabled = false
        private set

    // These are guarded by `this`.
    private val scopes = LinkedHashMap<Access, Scope>(MAX_SCOPES, 1f, true)
    private var watcher: Closeable? = null
    private val policies by lazy { PolicyStore(directory, settings.policy) }
    private var appSavesData = false
    private var systemSavesData = false

    init {
        enable(settings.enabled)
    }

    @Synchronized
    fun enable(on: Boolean) {
        if (on && starting == null) starting = Background.workers.submit { startOrWarn() }
        enabled = on
        // A local proxy's connections don't pass the interceptor.
        if (handle != 0L) quietly { Native.setEnabled(handle, on) }
    }

    /** Null if calls may use the native client. */
    fun whyOff(): Bypass? = when {
        closed -> Bypass.CLOSED
        !enabled -> Bypass.DISABLED
        handle == 0L -> obstacle
        panics.get() >= CrashGuard.STRIKES -> Bypass.PANICKED
        else -> null
    }

    /** Like [whyOff], after waiting for a library that is on the device to load. */
    fun awaitWhyOff(): Bypass? {
        if (enabled && handle == 0L) awaitStart()
        return whyOff()
    }

    private fun awaitStart() {
        try {
            starting?.get(START_LIMIT_SECONDS, TimeUnit.SECONDS)
        } catch (_: InterruptedException) {
            Thread.currentThread().interrupt()
        } catch (_: ExecutionException) {
        } catch (_: TimeoutException) {
        }
    }

    fun install(download: Callable<InputStream>): Future<*> {
        check(settings.digests.isNotEmpty()) { "installLibrary needs Builder.libraryDigests" }
        check(settings.directory != null || settings.platform != null) { "installLibrary needs Builder.stateDirectory" }
        return Background.workers.submit {
            awaitStart()
            if (!Library.isLoaded) Library.store(directory!!, settings.digests, download)
            if (starting != null) start(null)
        }
    }

    fun loadWith(loader: Runnable): Future<*> {
        this.loader = loader
        return Background.workers.submit { if (starting != null) start(loader) }
    }

    private fun startOrWarn() {
        try {
            start(loader)
        } catch (e: Throwable) {
            warn("Fulmar is off, and calls use TCP: ${e.message ?: e}")
        }
    }

    private fun start(loader: Runnable?) {
        synchronized(startLock) {
            if (closed || handle != 0L) return
            if (isKilled()) return warn("Fulmar is off, and calls use TCP: the policy says kill")
            val insides = orOff(Bypass.UNKNOWN_OKHTTP) { Insides.get() }
            val guard = CrashGuard(directory, settings.platform)
            orOff(Bypass.CRASHED) { guard.check() }
            orOff(Bypass.NO_LIBRARY) { Library.load(loader, directory, settings.digests, guard) }
            val opened = orOff(Bypass.NOT_STARTED) { Native.open(config(insides), this) }
            if (!adopt(opened)) Native.close(opened)
        }
    }

    private inline fun <T> orOff(why: Bypass, step: () -> T): T {
        try {
            return step()
        } catch (e: Throwable) {
            obstacle = why
            throw e
        }
    }

    /** Once the library is loaded, it obeys the policy by itself. */
    @Synchronized
    private fun isKilled(): Boolean {
        val killed = !Library.isLoaded && policies.saysKill()
        if (killed) obstacle = Bypass.KILLED
        return killed
    }

    private fun config(insides: Insides) = message {
        text(Native.VERSION).flag(insides.hasDnsRecords).flag(records.areWanted).number(settings.idleMillis)
        text(directory?.path.orEmpty()).text(settings.policy)
        flag(settings.edgesOnly).text(settings.qlogDirectory?.path.orEmpty()).text(settings.keyLog?.path.orEmpty())
        text(settings.relay?.toString().orEmpty()).text(settings.relayToken).number(settings.relayHosts.size)
        for (host in settings.relayHosts) text(host)
        val named = settings.meteredInterface.isNotEmpty()
        if (settings.multipath != null && !named) settings.link = settings.platform?.cellular()
        number(settings.multipath?.takeIf { named || settings.link != null }?.ordinal ?: -1).text(settings.meteredInterface)
        for (hint in settings.hints) text(hint.host).number(hint.port)
    }

    /** Calls wait for the lock to find their scope, so none begins before the network is known. */
    @Synchronized
    private fun adopt(opened: Long): Boolean {
        if (closed) return false
        handle = opened
        enable(enabled)
        setDataSaver()
        setMeteredBudget(settings.meteredBudget)
        for (policy in policies.unread()) {
            try {
                applyPolicy(policy)
            } catch (e: IllegalArgumentException) {
                warn("Fulmar keeps its old policy: ${e.message}")
            }
        }
        policies.clear()
        logging("follow the network") { watcher = settings.platform?.watch(this) }
        return true
    }

    fun close() {
        val old: Long
        synchronized(this) {
            old = handle
            closed = true
            handle = 0L
            watcher?.close()
            watcher = null
            closeScopes()
        }
        if (old != 0L) quietly { Native.close(old) }
    }

    @Synchronized
    fun evictConnections() {
        closeScopes()
        // The stored warm start must go even while the library is not loaded.
        if (handle != 0L) quietly { Native.evictConnections(handle) } else directory?.let { File(it, "launch.json").delete() }
    }

    private fun closeScopes() {
        for (scope in scopes.values) scope.close()
        scopes.clear()
    }

    /** The connections that [access] may share, or null once closed. */
    @Synchronized
    fun scope(access: Access, client: OkHttpClient): Scope? {
        if (handle == 0L) return null
        scopes[access]?.let { return it }
        if (scopes.size == MAX_SCOPES) scopes.remove(scopes.keys.first())?.close()
        quietly { return Scope(handle, access, client, settings).also { scopes[access] = it } }
        return null
    }

    fun preconnect(client: OkHttpClient, url: HttpUrl) {
        Background.workers.execute {
            val access = Access.of(client, null)
            val why = awaitWhyOff() ?: access.obstacle(url, settings.socketFactories)
            if (why == null) quietly { scope(access, client)?.preconnect(url) }
        }
    }

    fun warmStart(client: OkHttpClient) {
        Background.workers.execute {
            val access = Access.of(client, null)
            if (awaitWhyOff() == null && access.hasTls) quietly { scope(access, client)?.let { Native.warmStart(it.handle) } }
        }
    }

    fun localProxy(client: OkHttpClient): LocalProxy {
        check(settings.relay != null) { "localProxy needs Builder.relay" }
        val access = Access.of(client, null)
        val why = awaitWhyOff() ?: access.obstacle(settings.relay!!, settings.socketFactories)
        return (if (why == null) scope(access, client) else null)?.openProxy() ?: throw IOException("no proxy: ${why ?: Bypass.CLOSED}")
    }

    /** Native code panicked, and was caught. */
    fun panicked(e: IOException) {
        if (panics.incrementAndGet() == CrashGuard.STRIKES) warn("Fulmar is off, and calls use TCP: ${e.message}")
    }

    fun setPolicy(json: String) {
        awaitStart()
        synchronized(this) {
            if (handle == 0L) {
                policies.keep(json)
                if (obstacle != Bypass.KILLED || isKilled()) return
                obstacle = Bypass.LOADING
                starting = null
                enable(enabled)
            }
        }
        // After a kill is lifted, the caller still hears if the document is bad.
        awaitStart()
        if (handle != 0L) applyPolicy(json)
    }

    private fun applyPolicy(json: String) {
        try {
            Native.setPolicy(handle, json.toByteArray())
        } catch (e: IOException) {
            require(e.kind != "invalid") { e.message.orEmpty().substringAfter(": ") }
        }
    }

    @Synchronized
    fun setDataSaver(app: Boolean? = null, system: Boolean? = null) {
        appSavesData = app ?: appSavesData
        systemSavesData = system ?: systemSavesData
        if (handle != 0L) quietly { Native.setDataSaver(handle, appSavesData || systemSavesData) }
    }

    fun setMeteredDataSaver(on: Boolean) = quietly { Native.setMeteredDataSaver(handle, on) }

    @Synchronized
    fun setMeteredBudget(bytes: Long) {
        settings.meteredBudget = bytes
        if (handle != 0L) quietly { Native.setMeteredBudget(handle, bytes) }
    }

    fun meteredBytes(): Long {
        if (handle != 0L) quietly { return Native.meteredBytes(handle) }
        return 0
    }

    /** [kind] is `wifi`, `cellular`, `ethernet`, `vpn` or `unknown`. Only a hash of [identity] is kept. */
    fun networkChanged(kind: String, identity: String) = quietly { Native.networkChanged(handle, message { text(kind).text(identity) }) }

    fun arm(host: String): String {
        if (awaitWhyOff() == null) quietly { return reader(Native.arm(handle, message { text(host) })).text() }
        return "tcp"
    }

    fun quality(): NetworkQuality {
        if (handle != 0L) {
            quietly {
                val figures = reader(Native.quality(handle))
                return NetworkQuality(scaled(figures.readLong(), 1e3), figures.readLong(), scaled(figures.readLong(), 1e6))
            }
        }
        return NetworkQuality(-1.0, -1, -1.0)
    }

    private fun scaled(figure: Long, unit: Double) = if (figure < 0) -1.0 else figure / unit

    fun recentRecords(): List<String> {
        val recent = ArrayList<String>()
        if (handle != 0L) {
            quietly {
                val all = reader(Native.recentRecords(handle))
                while (!all.exhausted()) recent.add(all.text())
            }
        }
        return recent
    }

    override fun call(what: Int, handle: Long, message: ByteArray?): ByteArray? {
        when (what) {
            WARNING -> warn("Fulmar is ${reader(message).text()}")
            RECORD -> records.deliver(reader(message))
            BIND -> return settings.link?.bind(handle.toInt())?.let { ByteArray(0) }
            RELEASE -> Background.workers.execute { settings.link?.release() }
        }
        return null
    }

    private companion object {
        /** Loading takes milliseconds. A disk that is slower than this costs a call its HTTP/3. */
        const val START_LIMIT_SECONDS = 5L

        /** Clients that differ in trust, names or pool. An app that makes one for each call must not leak. */
        const val MAX_SCOPES = 16
    }
}
