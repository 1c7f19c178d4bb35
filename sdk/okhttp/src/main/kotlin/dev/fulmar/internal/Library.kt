package dev.fulmar.internal

import okio.Buffer
import okio.HashingSink
import okio.Sink
import okio.blackholeSink
import okio.sink
import okio.source
import java.io.File
import java.io.FileInputStream
import java.io.FileOutputStream
import java.io.IOException
import java.io.InputStream
import java.util.concurrent.Callable

/** Finds the native library: in the app, in this jar, or where [store] put it. It loads once a process. */
internal object Library {
    const val NAME = "fulmar_jni"

    /** Far above a release build, so that a debug build fits too. */
    private const val MAX_BYTES = 64L shl 20

    private val storeLock = Any()

    @Volatile var isLoaded = false
        private set

    @Synchronized
    fun load(loader: Runnable?, directory: File?, digests: List<String>, guard: CrashGuard) {
        if (isLoaded) return
        try {
            // The guard calls the library, so it fails here, and not in a call, if something else was loaded.
            guard.whileLoading { if (loader != null) loader.run() else loadFromAnywhere(directory, digests) }
            isLoaded = true
        } catch (e: LinkageError) {
            throw IOException("its native library can't be loaded: ${e.message}", e)
        }
    }

    private fun loadFromAnywhere(directory: File?, digests: List<String>) {
        try {
            System.loadLibrary(NAME)
        } catch (absent: UnsatisfiedLinkError) {
            if (!loadFromJar()) System.load((stored(directory, digests) ?: throw absent).absolutePath)
        }
    }

    private fun loadFromJar(): Boolean {
        val system = "${System.getProperty("os.name")}-${System.getProperty("os.arch")}".replace(" ", "")
        val name = System.mapLibraryName(NAME)
        val packed = Library::class.java.getResourceAsStream("/dev/fulmar/native/$system/$name") ?: return false
        // A folder that only this user can write to, so that nobody can swap the file.
        val folder = File.createTempFile("fulmar", null)
        val file = File(folder, name)
        try {
            packed.use {
                val own = folder.delete() && folder.mkdir() && folder.setWritable(false, false) && folder.setWritable(true)
                if (!own || !file.createNewFile()) throw IOException("cannot unpack its native library into $folder")
                FileOutputStream(file).use { out -> packed.copyTo(out) }
            }
            System.load(file.absolutePath)
        } finally {
            file.delete()
            folder.delete()
        }
        return true
    }

    /** The stored library, checked again. One that has changed is discarded. */
    private fun stored(directory: File?, digests: List<String>): File? {
        val file = File(folder(directory ?: return null), System.mapLibraryName(NAME))
        if (digests.isEmpty() || !file.isFile) return null
        if (FileInputStream(file).use { copy(it, blackholeSink()) } in digests) return file
        file.delete()
        return null
    }

    /** Stores what [download] gives, whole and read-only, or nothing at all. */
    fun store(directory: File, digests: List<String>, download: Callable<InputStream>) {
        synchronized(storeLock) {
            if (stored(directory, digests) != null) return
            val folder = folder(directory).apply { mkdirs() }
            // What a killed process left behind.
            folder.listFiles()?.forEach { if (it.name.endsWith(".part")) it.delete() }
            val draft = File.createTempFile(NAME, ".part", folder)
            try {
                FileOutputStream(draft).use { out ->
                    // Android wants code to be read-only before its first byte is written.
                    if (!draft.setReadOnly()) throw IOException("cannot make $draft read-only")
                    val digest = download.call().use { copy(it, out.sink()) }
                    if (digest !in digests) throw IOException("the library's SHA-256 is $digest, which is not one of $digests")
                    out.fd.sync()
                }
                if (!draft.renameTo(File(folder, System.mapLibraryName(NAME)))) throw IOException("cannot store the library in $folder")
            } finally {
                draft.delete()
            }
        }
    }

    private fun folder(directory: File) = File(directory, "lib")

    /** Returns the SHA-256 of what was copied. */
    private fun copy(from: InputStream, to: Sink): String {
        val source = from.source()
        val hashing = HashingSink.sha256(to)
        val buffer = Buffer()
        var total = 0L
        while (source.read(buffer, 8192) != -1L) {
            total += buffer.size
            if (total > MAX_BYTES) throw IOException("the library is longer than $MAX_BYTES bytes")
            hashing.write(buffer, buffer.size)
        }
        return hashing.hash.hex()
    }
}
