package dev.fulmar.internal

import okhttp3.Headers
import okio.Buffer
import okio.utf8Size

// Structured values cross JNI as one byte array. `message.rs` is the other end, and has the format.

internal inline fun message(write: Buffer.() -> Unit): ByteArray = Buffer().apply(write).readByteArray()

internal fun reader(message: ByteArray?): Buffer = Buffer().apply { if (message != null) write(message) }

internal fun Buffer.number(number: Int): Buffer = writeLong(number.toLong())

internal fun Buffer.flag(flag: Boolean): Buffer = number(if (flag) 1 else 0)

internal fun Buffer.text(text: String): Buffer = writeLong(text.utf8Size()).writeUtf8(text)

internal fun Buffer.bytes(bytes: ByteArray): Buffer = number(bytes.size).write(bytes)

internal fun Buffer.headers(headers: Headers) {
    for (i in 0 until headers.size) text(headers.name(i)).text(headers.value(i))
}

internal fun Buffer.number(): Int = readLong().toInt()

internal fun Buffer.text(): String = readUtf8(readLong())

internal fun Buffer.bytes(): ByteArray = readByteArray(readLong())

internal fun Buffer.headers(): Headers {
    val headers = Headers.Builder()
    while (!exhausted()) headers.addUnsafeNonAscii(text(), text())
    return headers.build()
}
