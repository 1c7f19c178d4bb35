package dev.fulmar

/** The app's own words for a request's record: `request.tag(Labels.class, labels)`. */
public class Labels(values: Map<String, String>) {
    @get:JvmSynthetic
    internal val values: Map<String, String> = LinkedHashMap(values)

    /** These labels and one more, which replaces any of that [name]. */
    public fun with(name: String, value: String): Labels = Labels(values + (name to value))
}
