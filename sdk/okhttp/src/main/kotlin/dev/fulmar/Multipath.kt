package dev.fulmar

/** How cellular is used beside Wi-Fi. */
public enum class Multipath {
    /** Only while the Wi-Fi has failed. */
    HANDOVER,

    /** Also for whatever is overdue on the Wi-Fi. */
    INTERACTIVE,

    /** Both at once, wherever that is quicker. */
    AGGREGATE,
}
