package dev.fulmar.internal

import dev.fulmar.RequestRecord
import okhttp3.Request
import okio.Buffer
import java.util.concurrent.ConcurrentHashMap
import java.util.concurrent.atomic.AtomicLong

/** Joins each record to its request, and takes it to the app's listeners. */
internal class Records(private val settings: Settings) {
    val areWanted = settings.listener != null || settings.requestListener != null

    /** Not the calls: one whose body is never closed must be collected for its record to come. */
    private val awaited = ConcurrentHashMap<String, Request>()
    private val keys = AtomicLong()

    /** Returns the value for the tag [KEY], if one is needed. Either its record or [forget] must follow. */
    fun expect(request: Request): String? =
        settings.requestListener?.let { keys.incrementAndGet().toString().also { awaited[it] = request } }

    fun forget(key: String?) {
        if (key != null) awaited.remove(key)
    }

    fun deliver(message: Buffer) {
        val json = message.text()
        val request = awaited.remove(message.text())
        Background.records.execute {
            logging("tell its record listener") { settings.listener?.onRecord(json) }
            if (request != null) settings.requestListener?.onRequest(RequestRecord(request, json, message))
        }
    }

    companion object {
        /** `record.rs` takes this tag out again. */
        const val KEY = "\u0000"
    }
}
