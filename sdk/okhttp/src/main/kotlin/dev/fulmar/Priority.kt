package dev.fulmar

import dev.fulmar.internal.Native
import dev.fulmar.internal.quietly

/**
 * How soon a response is wanted (RFC 9218): `request.tag(Priority.class, priority)`. Any number of
 * requests may share one.
 *
 * `urgency` runs from 0, the most urgent, to 7, and is 3 without a tag. Responses of one urgency
 * share the link if `incremental`, and otherwise come one after another.
 */
public class Priority(urgency: Int, incremental: Boolean) {
    private val exchanges = HashSet<Long>()

    @Volatile
    public var urgency: Int = checked(urgency)
        private set

    @Volatile
    public var isIncremental: Boolean = incremental
        private set

    /** Changes it. Requests in flight on HTTP/3 tell the server. */
    @Synchronized
    public fun set(urgency: Int, incremental: Boolean) {
        this.urgency = checked(urgency)
        isIncremental = incremental
        for (exchange in exchanges) tell(exchange)
    }

    @JvmSynthetic
    @Synchronized
    internal fun follow(exchange: Long) {
        exchanges.add(exchange)
        tell(exchange)
    }

    @JvmSynthetic
    @Synchronized
    internal fun forget(exchange: Long) {
        exchanges.remove(exchange)
    }

    private fun tell(exchange: Long) = quietly { Native.prioritize(exchange, urgency, isIncremental) }

    private fun checked(urgency: Int) = urgency.also { require(it in 0..7) { "urgency is not from 0 to 7: $it" } }
}
