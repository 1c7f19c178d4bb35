package dev.fulmar.internal

import android.net.ConnectivityManager
import android.net.Network
import android.net.NetworkCapabilities
import android.net.NetworkRequest
import android.os.ParcelFileDescriptor
import java.io.IOException
import java.net.InetAddress
import java.util.concurrent.TimeUnit

/** Android's cellular network, which is requested only for as long as a socket or a lookup needs it. It takes API 23. */
@ChecksApiLevel
internal class Cellular(private val manager: ConnectivityManager) : MeteredLink {
    private val changed = Signal()

    // These are guarded by `this`.
    private var holders = 0
    private var request: Request? = null

    override fun bind(descriptor: Int) = holding(keep = true) { network ->
        ParcelFileDescriptor.fromFd(descriptor).use { network.bindSocket(it.fileDescriptor) }
    }

    override fun lookUp(host: String): List<InetAddress> = holding(keep = false) { it.getAllByName(host).asList() }

    @Synchronized
    override fun release() {
        if (--holders > 0) return
        logging("let cellular go") { request?.let { manager.unregisterNetworkCallback(it) } }
        request = null
    }

    private inline fun <T> holding(keep: Boolean, use: (Network) -> T): T {
        val held = hold()
        var kept = false
        try {
            return use(await(held)).also { kept = keep }
        } finally {
            if (!kept) release()
        }
    }

    @Synchronized
    private fun hold(): Request {
        val wanted =
            NetworkRequest
                .Builder()
                .addTransportType(NetworkCapabilities.TRANSPORT_CELLULAR)
                .addCapability(NetworkCapabilities.NET_CAPABILITY_INTERNET)
        val held = request ?: Request().also { manager.requestNetwork(wanted.build(), it) }
        request = held
        holders++
        return held
    }

    private fun await(request: Request): Network {
        val deadline = System.nanoTime() + TimeUnit.SECONDS.toNanos(LIMIT_SECONDS)
        while (true) {
            val seen = changed.wakes
            request.network?.let { return it }
            val left = deadline - System.nanoTime()
            if (left <= 0) throw IOException("no cellular network")
            changed.await(seen, left)
        }
    }

    private inner class Request : ConnectivityManager.NetworkCallback() {
        @Volatile var network: Network? = null

        override fun onAvailable(network: Network) {
            this.network = network
            changed.wake()
        }

        override fun onLost(network: Network) {
            if (this.network == network) this.network = null
        }
    }

    private companion object {
        /** A radio that has to attach takes a few seconds. */
        const val LIMIT_SECONDS = 8L
    }
}
