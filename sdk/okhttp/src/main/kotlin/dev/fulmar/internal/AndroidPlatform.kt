package dev.fulmar.internal

import android.Manifest
import android.app.ActivityManager
import android.app.Application
import android.app.ApplicationExitInfo
import android.content.BroadcastReceiver
import android.content.Context
import android.content.Intent
import android.content.IntentFilter
import android.content.pm.PackageManager
import android.net.ConnectivityManager
import android.net.LinkProperties
import android.net.Network
import android.net.NetworkCapabilities
import android.os.Build.VERSION.SDK_INT
import android.telephony.TelephonyManager
import java.io.Closeable
import java.io.File

/** Marks code that checks Android's version itself, and that the check for API 21 leaves alone. */
@Retention(AnnotationRetention.BINARY)
internal annotation class ChecksApiLevel

internal class AndroidPlatform(private val context: Context) : Platform {
    override fun stateDirectory() = File(context.noBackupFilesDir, "fulmar")

    @ChecksApiLevel
    override fun latestExits(sinceMillis: Long): List<Exit> {
        if (SDK_INT < 30) return emptyList()
        val exits = ArrayList<Exit>()
        logging("tell how the last runs ended") {
            val all = context.getSystemService(ActivityManager::class.java)?.getHistoricalProcessExitReasons(null, 0, 0)
            for (exit in all.orEmpty()) {
                if (exit.processName != Application.getProcessName() || exit.timestamp <= sinceMillis) continue
                exits.add(if (exit.reason == ApplicationExitInfo.REASON_CRASH_NATIVE) blame(exit) else Exit.OTHER)
                if (exits.last() == Exit.OTHER || exits.size == CrashGuard.STRIKES) break
            }
        }
        return exits
    }

    @ChecksApiLevel
    private fun blame(crash: ApplicationExitInfo): Exit {
        quietly { crash.traceInputStream?.let { return Tombstone.blame(it) } }
        return Exit.SOME_CRASH
    }

    override fun watch(engine: Engine): Closeable = NetworkWatcher(context, engine).apply { start() }

    override fun cellular(): MeteredLink? {
        val permitted = context.checkCallingOrSelfPermission(Manifest.permission.CHANGE_NETWORK_STATE) == PackageManager.PERMISSION_GRANTED
        if (!permitted) warn("Fulmar uses one network: multipath needs CHANGE_NETWORK_STATE")
        val manager = context.getSystemService(Context.CONNECTIVITY_SERVICE) as ConnectivityManager
        return if (permitted && SDK_INT >= 23) Cellular(manager) else null
    }
}

/** Tells the engine of the default network and of Data Saver. It only listens, and never polls. */
@Suppress("DEPRECATION")
@ChecksApiLevel
private class NetworkWatcher(private val context: Context, private val engine: Engine) :
    BroadcastReceiver(),
    Closeable {
    private val manager = context.getSystemService(Context.CONNECTIVITY_SERVICE) as ConnectivityManager
    private var callback: Callback? = null
    private var receiving = false
    private var told: String? = null

    fun start() {
        // Android 11 can throw here even with the permission, and the callback then still works.
        logging(FOLLOW) { lookAround() }
        logging(FOLLOW) {
            val action =
                if (SDK_INT >= 24) ConnectivityManager.ACTION_RESTRICT_BACKGROUND_CHANGED else ConnectivityManager.CONNECTIVITY_ACTION
            context.registerReceiver(this, IntentFilter(action))
            receiving = true
            if (SDK_INT >= 24) callback = Callback().also { manager.registerDefaultNetworkCallback(it) }
        }
    }

    override fun close() {
        logging("stop following Data Saver") { if (receiving) context.unregisterReceiver(this) }
        logging("stop following the network") { callback?.let { manager.unregisterNetworkCallback(it) } }
    }

    override fun onReceive(context: Context, intent: Intent) {
        Background.workers.execute { lookAround() }
    }

    private fun lookAround() {
        val network =
            if (SDK_INT >= 23) {
                manager.activeNetwork
            } else {
                val type = manager.activeNetworkInfo?.type
                manager.allNetworks.firstOrNull { manager.getNetworkInfo(it)?.run { isConnected && this.type == type } == true }
            }
        if (network != null) update(network, manager.getNetworkCapabilities(network), manager.getLinkProperties(network))
    }

    private fun update(network: Network, capabilities: NetworkCapabilities?, link: LinkProperties?) {
        val metered = capabilities?.hasCapability(NetworkCapabilities.NET_CAPABILITY_NOT_METERED) != true
        val saving = SDK_INT >= 24 && manager.restrictBackgroundStatus != ConnectivityManager.RESTRICT_BACKGROUND_STATUS_DISABLED
        engine.setDataSaver(system = saving && metered)
        engine.setMeteredDataSaver(saving)
        val kind =
            when {
                capabilities == null -> "unknown"
                capabilities.hasTransport(NetworkCapabilities.TRANSPORT_VPN) -> "vpn"
                capabilities.hasTransport(NetworkCapabilities.TRANSPORT_WIFI) -> "wifi"
                capabilities.hasTransport(NetworkCapabilities.TRANSPORT_CELLULAR) -> "cellular"
                capabilities.hasTransport(NetworkCapabilities.TRANSPORT_ETHERNET) -> "ethernet"
                else -> "unknown"
            }
        // Capabilities change with every bar of signal. Connections move only for a new network or address.
        val place = "$network $kind ${link?.linkAddresses}"
        synchronized(this) {
            if (place != told) engine.networkChanged(kind, identity(kind, link))
            told = place
        }
    }

    /** The same on each visit, and free of the location permission that a Wi-Fi network's name needs. */
    private fun identity(kind: String, link: LinkProperties?): String {
        val telephony = context.getSystemService(Context.TELEPHONY_SERVICE) as TelephonyManager?
        if (kind == "cellular") return telephony?.networkOperator.orEmpty()
        return "${link?.routes?.filter { it.isDefaultRoute }?.map { it.gateway }} ${link?.dnsServers} ${link?.domains}"
    }

    @ChecksApiLevel
    private inner class Callback : ConnectivityManager.NetworkCallback() {
        private var capabilities: NetworkCapabilities? = null
        private var link: LinkProperties? = null

        override fun onAvailable(network: Network) = logging(FOLLOW) {
            // From API 26 both arrive next, and asking here could give stale answers.
            capabilities = if (SDK_INT >= 26) null else manager.getNetworkCapabilities(network)
            link = if (SDK_INT >= 26) null else manager.getLinkProperties(network)
            changed(network)
        }

        override fun onCapabilitiesChanged(network: Network, networkCapabilities: NetworkCapabilities) {
            capabilities = networkCapabilities
            changed(network)
        }

        override fun onLinkPropertiesChanged(network: Network, linkProperties: LinkProperties) {
            link = linkProperties
            changed(network)
        }

        private fun changed(network: Network) = logging(FOLLOW) {
            if (capabilities != null && link != null) update(network, capabilities, link)
        }
    }

    private companion object {
        const val FOLLOW = "follow the network, for which it needs ACCESS_NETWORK_STATE"
    }
}
