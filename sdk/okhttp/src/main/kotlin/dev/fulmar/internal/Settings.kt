package dev.fulmar.internal

import dev.fulmar.Fulmar
import okhttp3.HttpUrl
import java.io.Closeable
import java.io.File
import javax.net.SocketFactory

/** What a [Fulmar.Builder] was told. */
internal class Settings : Cloneable {
    var enabled = true
    var hints = emptyList<HttpUrl>()
    var relay: HttpUrl? = null
    var relayHosts = emptyList<String>()
    var relayToken = ""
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
}
