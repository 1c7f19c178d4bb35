package suite;

import static org.junit.Assert.assertEquals;

import io.ktor.client.HttpClient;
import java.util.List;
import org.junit.Test;
import recipes.KtorCallKt;
import recipes.RecipesKt;
import suite.rig.Behaviour;

/** Ktor, set up as in docs/recipes.md. It needs OkHttp 5. */
public class KtorTest extends Behaviour {
  @Test
  public void itPostsAndReadsTheAnswer() {
    try (HttpClient ktor = RecipesKt.ktor(client)) {
      assertEquals((protocol.equals("h3") ? "HTTP/3.0" : "HTTP/2.0") + " POST note", KtorCallKt.postAndRead(ktor, echo(), "note"));
    }
    assertEquals(List.of(protocol), events.protocols);
  }
}
