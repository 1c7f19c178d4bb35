package dev.fulmar.internal

import okhttp3.Dns
import okhttp3.Protocol
import okio.Buffer
import java.io.IOException
import java.net.InetAddress
import java.util.concurrent.CountDownLatch

/** A lookup that also writes to [services] the HTTPS records. It needs OkHttp 5.5. */
internal class DnsRecords(private val host: String, private val services: Buffer) : Dns.Callback {
    private val over = CountDownLatch(1)
    private val addresses = ArrayList<InetAddress>()
    private var failure: IOException? = null

    fun lookUp(dns: Dns, port: Int): List<InetAddress> {
        val request = Dns.Request(host, port)
        val call = dns.newCall(request)
        // The default call would run `lookup` on a thread of OkHttp's, where an unchecked exception kills the app.
        if (call.javaClass == Dns { emptyList() }.newCall(request).javaClass) return dns.lookup(host)
        call.enqueue(this)
        over.await()
        failure?.let { if (addresses.isEmpty()) throw it }
        return addresses
    }

    @Synchronized
    override fun onRecords(call: Dns.Call, last: Boolean, records: List<Dns.Record>) {
        for (record in records) {
            if (record is Dns.Record.IpAddress) {
                addresses.add(record.address)
            } else if (record is Dns.Record.ServiceMetadata) {
                // OkHttp says 443 for a record that names no port, which means the origin's own.
                services.text(record.hostname).number(if (record.port == 443) 0 else record.port)
                services.flag(Protocol.HTTP_3 in record.alpnIds.orEmpty()).flag(record.echConfigList != null)
            }
        }
        if (last) over.countDown()
    }

    override fun onFailure(call: Dns.Call, e: IOException) {
        failure = e
        over.countDown()
    }
}
