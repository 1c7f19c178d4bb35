package recipes

import io.ktor.client.HttpClient
import io.ktor.client.request.post
import io.ktor.client.request.setBody
import io.ktor.client.statement.bodyAsText
import kotlinx.coroutines.runBlocking

/** For the tests, which are in Java. Returns the protocol as Ktor names it, and the answer. */
fun HttpClient.postAndRead(url: String, text: String): String = runBlocking {
    val response = post(url) { setBody(text) }
    "${response.version} ${response.bodyAsText()}"
}
