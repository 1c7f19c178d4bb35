package dev.fulmar

/** A running estimate of the current network, over all origins. Each figure is -1 until it is known. */
public class NetworkQuality internal constructor(
    public val rttMillis: Double,
    /** Body bytes per second while the app was waiting for them. */
    public val downloadBytesPerSecond: Long,
    /** The share of packets lost on the way down, from 0 to 1. */
    public val loss: Double,
) {
    override fun toString(): String = "NetworkQuality(rttMillis=$rttMillis, downloadBytesPerSecond=$downloadBytesPerSecond, loss=$loss)"
}
