package dev.fulmar.internal

import dev.fulmar.Fulmar
import dev.fulmar.Multipath
import okhttp3.HttpUrl
import java.io.Closeable
import java.io.File
import java.net.InetAddress
import javax.net.SocketFactory

/** What a [Fulmar.Builder] was told. */
internal class Settings : Cloneable {
    var enabled = true
    var hints = emptyList<HttpUrl>()
    var relay: HttpUrl? = null
    var relayHosts = emptyList<String>()
    var relayToken = ""
    var multipath: Multipath? = null
    var meteredBudget = 0L
    var meteredInterface = ""

    /** The platform's, once the engine has asked for it. */
    @Volatile var link: MeteredLink? = null
    var directory: File? = null
    var policy = ""
    var listener: Fulmar.RecordListener? = null
    var requestListener: Fulmar.RequestListener? = null
    var idleMillis = 0
    var edgesOnly = false
    var qlogDirectory: File? = null
    var keyLog: File? = null
    var bypassListener: Fulmar.BypassListener? = null
    var socketFactories = listOf(SocketFactory.getDefault())
    var digests = emptyList<String>()
    var platform: Platform? = null

    fun copy() = clone() as Settings
}

/** What an operating system adds. It is asked in the background. */
internal interface Platform {
    fun stateDirectory(): File

    /** How this process's last few runs since [sinceMillis] ended, latest first. It is empty if the system doesn't say. */
    fun latestExits(sinceMillis: Long): List<Exit>

    /** Tells [engine] of the network and of Data Saver, now and until the result is closed. */
    fun watch(engine: Engine): Closeable

    /** Null if this device or app can't use cellular beside another network. */
    fun cellular(): MeteredLink?
}

/** A second network. Its methods may block while its radio comes up, but for [release]. */
internal interface MeteredLink {
    /** Binds a socket, and keeps the network up until [release]. */
    fun bind(descriptor: Int)

    fun release()

    fun lookUp(host: String): List<InetAddress>
}
