package dev.fulmar.internal

import java.io.File
import java.io.FileOutputStream
import java.io.IOException

/**
 * The policy while there is no native code to read it. Only `kill` is understood here.
 *
 * Only the core writes the accepted policy. A kill waits in one file and any later document in another,
 * until the core has checked them, so that a bad one undoes nothing. The engine's lock guards all this.
 */
internal class PolicyStore(private val directory: File?, private val initial: String) {
    private var kill: String? = null
    private var next: String? = null

    fun keep(json: String) {
        require(json.toByteArray().size <= MAX_BYTES) { "bad policy: it is longer than $MAX_BYTES bytes" }
        if (KILL.containsMatchIn(json)) {
            kill = json
            write(KILLING, json)
            next = null
            delete(NEXT)
        } else {
            next = json
            write(NEXT, json)
        }
    }

    /** What the core has yet to read, oldest first. */
    fun unread(): List<String> = listOfNotNull(kill ?: read(KILLING), next ?: read(NEXT))

    fun clear() {
        kill = null
        next = null
        delete(KILLING)
        delete(NEXT)
    }

    fun saysKill() = KILL.containsMatchIn(unread().lastOrNull() ?: read(ACCEPTED) ?: initial)

    private fun delete(name: String) {
        if (directory != null) File(directory, name).delete()
    }

    private fun read(name: String): String? {
        quietly { return File(directory ?: return null, name).takeIf { it.length() in 1..MAX_BYTES }?.readText() }
        return null
    }

    private fun write(name: String, json: String) {
        var draft: File? = null
        try {
            (directory ?: return).mkdirs()
            draft = File.createTempFile(name, ".tmp", directory)
            FileOutputStream(draft).use {
                it.write(json.toByteArray())
                it.fd.sync()
            }
            if (!draft.renameTo(File(directory, name))) throw IOException("cannot replace $name")
        } catch (e: IOException) {
            warn("Fulmar is not keeping the policy in $directory: ${e.message}")
            draft?.delete()
        }
    }

    private companion object {
        const val ACCEPTED = "policy.json"
        const val KILLING = "policy-kill.json"
        const val NEXT = "policy-next.json"
        const val MAX_BYTES = 256 * 1024

        /** No object within a policy has this key, and within a string its quotes would be escaped. */
        val KILL = Regex(""""kill"\s*:\s*true""")
    }
}
