// The Kotlin of docs/recipes.md, which scripts/test-okhttp compares with this file.
package recipes

import coil3.ImageLoader
import coil3.PlatformContext
import coil3.network.okhttp.OkHttpNetworkFetcherFactory
import dev.fulmar.Fulmar
import dev.fulmar.Labels
import io.ktor.client.HttpClient
import io.ktor.client.engine.okhttp.OkHttp
import okhttp3.OkHttpClient
import retrofit2.Retrofit

fun retrofit(client: OkHttpClient, baseUrl: String): Retrofit = Retrofit.Builder().client(client).baseUrl(baseUrl).build()

fun imageLoader(context: PlatformContext, client: OkHttpClient): ImageLoader = ImageLoader.Builder(context)
    .components { add(OkHttpNetworkFetcherFactory(callFactory = { client })) }
    .build()

fun ktor(client: OkHttpClient): HttpClient = HttpClient(OkHttp) {
    engine { preconfigured = client }
}

const val HALF = """{"version": 1, "default": "tcp", "rules": [{"arms": [{"arm": "http3", "percent": 50}]}]}"""

fun rollout(builder: Fulmar.Builder, upload: Fulmar.RecordListener): Fulmar = builder.initialPolicy(HALF).recordListener(upload).build()

fun labelled(client: OkHttpClient, fulmar: Fulmar, carrier: () -> String): OkHttpClient = client.newBuilder()
    .addInterceptor { chain ->
        val labels = (chain.request().tag(Labels::class.java) ?: Labels(emptyMap())).with("carrier", carrier())
        chain.proceed(chain.request().newBuilder().tag(Labels::class.java, labels).build())
    }
    .addInterceptor(fulmar.interceptor())
    .build()
