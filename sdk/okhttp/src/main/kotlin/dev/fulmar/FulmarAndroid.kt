package dev.fulmar

import android.content.Context
import dev.fulmar.internal.AndroidPlatform

/** Starts a [Fulmar] that follows the device's network and Data Saver, and keeps its state out of backups. */
public object FulmarAndroid {
    @JvmStatic
    public fun create(context: Context): Fulmar = builder(context).build()

    @JvmStatic
    public fun builder(context: Context): Fulmar.Builder = Fulmar.Builder().platform(AndroidPlatform(context.applicationContext ?: context))
}
