package suite;

import static org.junit.Assert.assertEquals;
import static org.junit.Assert.assertNull;
import static org.junit.Assert.assertThrows;

import java.io.IOException;
import java.net.ProtocolException;
import java.util.ArrayList;
import java.util.Collections;
import java.util.List;
import java.util.concurrent.atomic.AtomicInteger;
import okhttp3.Cache;
import okhttp3.CacheControl;
import okhttp3.Cookie;
import okhttp3.CookieJar;
import okhttp3.HttpUrl;
import okhttp3.RequestBody;
import okhttp3.Response;
import org.junit.Test;
import suite.rig.Behaviour;
import suite.rig.Edge;

/** Redirects, authentication, cookies and the cache: what an interceptor that answers by itself loses. */
public class FollowUpTest extends Behaviour {
  private final AtomicInteger visits = new AtomicInteger();

  @Test
  public void aRedirectIsFollowedAndRemembered() throws IOException {
    String target = hello();
    try (Response response = send(to(redirect(302, target)))) {
      assertEquals("hello", response.body().string());
      assertEquals(target, response.request().url().toString());
      assertEquals(302, response.priorResponse().code());
    }
    assertEquals(1, Collections.frequency(events.names, "callEnd"));
  }

  @Test
  public void seeOtherTurnsAPostIntoAGet() throws IOException {
    assertEquals("GET ", text(to(redirect(303, echo())).post(body("form"))));
  }

  @Test
  public void temporaryAndPermanentRedirectsKeepMethodAndBody() throws IOException {
    for (int status : new int[] {307, 308}) {
      for (String form : List.of("form", "long".repeat(50_000))) {
        assertEquals("POST " + form, text(to(redirect(status, echo())).post(body(form))));
      }
    }
  }

  @Test
  public void aOneShotBodyIsNotRedirected() throws IOException {
    RequestBody body = streamed(Kind.ONE_SHOT, -1, sink -> sink.writeUtf8("" + visits.incrementAndGet()));
    try (Response response = send(to(redirect(307, echo())).post(body))) {
      assertEquals(307, response.code());
    }
    assertEquals(1, visits.get());
  }

  @Test
  public void redirectsCanBeSwitchedOff() throws IOException {
    change(client.newBuilder().followRedirects(false));
    try (Response response = send(to(redirect(301, hello())))) {
      assertEquals(301, response.code());
    }
  }

  @Test
  public void aRedirectLoopEnds() {
    String url = serve(visit -> visit.reply(302, "", "Location: " + visit.target));
    assertEquals("Too many follow-up requests: 21", assertThrows(ProtocolException.class, () -> get(url)).getMessage());
  }

  @Test
  public void aRedirectToAnotherHostDropsCredentials() throws IOException {
    String target = serve(visit -> visit.reply(200, "" + visit.headers.get("Authorization")));
    assertEquals("null", text(to(redirect(302, target.replace("edge.", "other."))).header("Authorization", "secret")));
  }

  @Test
  public void redirectsCrossBetweenCleartextAndTls() throws IOException {
    String clear = redirect(302, hello()).replace("https", "http").replace(":" + Edge.PORT, ":" + Edge.ORIGIN.port());
    assertEquals("hello", get(redirect(302, clear)));
    assertEquals("http/1.1", events.protocols.remove(1));
    assertEquals("callEnd", events.last());
  }

  @Test
  public void theAuthenticatorAnswersAChallenge() throws IOException {
    String url = serve(visit -> {
      String body = visit.body().readUtf8();
      if (visit.headers.get("Authorization") == null) visit.reply(401, "no", "WWW-Authenticate: Basic realm=\"r\"");
      else visit.reply(200, visit.headers.get("Authorization") + " " + body);
    });
    change(client.newBuilder().authenticator((route, response) ->
        response.request().newBuilder().header("Authorization", response.challenges().get(0).realm()).build()));
    assertEquals("r form", text(to(url).post(body("form"))));
  }

  @Test
  public void aProxyChallengeWithoutAProxyIsAProtocolError() {
    assertThrows(ProtocolException.class, () -> get(serve(visit -> visit.reply(407, ""))));
  }

  @Test
  public void aRequestTimeoutIsTriedOnceMore() throws IOException {
    assertEquals("2", get(serve(visit -> visit.reply(visits.incrementAndGet() == 1 ? 408 : 200, "" + visits))));
  }

  @Test
  public void unavailableIsTriedAgainWhenTheServerSaysNow() throws IOException {
    String url = serve(visit -> visit.reply(visits.incrementAndGet() == 1 ? 503 : 200, "" + visits, "Retry-After: 0"));
    assertEquals("2", get(url));
  }

  @Test
  public void cookiesSetByARedirectReachItsTarget() throws IOException {
    List<Cookie> jar = new ArrayList<>();
    change(client.newBuilder().cookieJar(new CookieJar() {
      @Override public void saveFromResponse(HttpUrl url, List<Cookie> cookies) { jar.addAll(cookies); }
      @Override public List<Cookie> loadForRequest(HttpUrl url) { return jar; }
    }));
    String target = serve(visit -> visit.reply(200, visit.headers.get("Cookie")));
    assertEquals("a=1; b=2", get(serve(v -> v.reply(302, "", "Location: " + target, "Set-Cookie: a=1", "Set-Cookie: b=2"))));
  }

  @Test
  public void aFreshResponseComesFromTheCacheWithItsHandshake() throws IOException {
    String url = cached("max-age=600");
    assertEquals("1", get(url));
    try (Response response = send(to(url))) {
      assertNull(response.networkResponse());
      assertEquals(Edge.LEAF.certificate(), response.handshake().peerCertificates().get(0));
      assertEquals("1", response.body().string());
    }
  }

  @Test
  public void aStaleResponseIsRevalidated() throws IOException {
    String url = cached("no-cache");
    assertEquals("1", get(url));
    try (Response response = send(to(url))) {
      assertEquals(304, response.networkResponse().code());
      assertEquals("200 1", response.code() + " " + response.body().string());
    }
  }

  @Test
  public void aPostInvalidatesTheCache() throws IOException {
    String url = cached("max-age=600");
    get(url);
    text(to(url).post(body("")));
    assertEquals("3", get(url));
  }

  @Test
  public void onlyIfCachedTouchesNoNetwork() throws IOException {
    try (Response response = send(to(cached("max-age=600")).cacheControl(CacheControl.FORCE_CACHE))) {
      assertEquals(504, response.code());
    }
    assertEquals(List.of("callStart", "callEnd"), events.names);
  }

  private String cached(String control) throws IOException {
    change(client.newBuilder().cache(new Cache(folder.newFolder(), 1 << 20)));
    return serve(visit -> {
      if (visit.headers.get("If-None-Match") != null) visit.head(304);
      else visit.reply(200, "" + visits.incrementAndGet(), "Cache-Control: private, " + control, "ETag: \"e\"");
    });
  }

  private static String redirect(int status, String target) {
    return serve(visit -> {
      visit.body();
      visit.reply(status, "moved", "Location: " + target);
    });
  }
}
