package suite;

import static org.junit.Assert.assertEquals;
import static org.junit.Assert.assertSame;
import static org.junit.Assert.assertThrows;
import static org.junit.Assert.assertTrue;

import java.io.IOException;
import java.net.InetSocketAddress;
import java.util.ArrayList;
import java.util.Collections;
import java.util.List;
import java.util.concurrent.TimeUnit;
import java.util.concurrent.atomic.AtomicInteger;
import okhttp3.Connection;
import okhttp3.Interceptor;
import okhttp3.OkHttpClient;
import okhttp3.Protocol;
import okhttp3.Request;
import okhttp3.RequestBody;
import okhttp3.Response;
import okhttp3.logging.HttpLoggingInterceptor;
import org.junit.Test;
import suite.rig.Behaviour;
import suite.rig.Edge;
import suite.rig.Events;

/** Interceptors and event listeners. */
public class ObserverTest extends Behaviour {
  @Test
  public void aFirstCallHasEveryEventInOrder() throws IOException {
    get(hello());
    assertEquals(
        "callStart, dnsStart, dnsEnd, connectStart, secureConnectStart, secureConnectEnd, connectEnd, "
            + "connectionAcquired, requestHeadersStart, requestHeadersEnd, responseHeadersStart, responseHeadersEnd, "
            + "responseBodyStart, responseBodyEnd 5, connectionReleased, callEnd",
        String.join(", ", events.names));
  }

  @Test
  public void aLaterUploadReusesTheConnectionAndCountsItsBytes() throws IOException {
    get(hello());
    for (RequestBody body : List.of(body("abc"), streamed(Kind.ONE_SHOT, -1, sink -> sink.writeUtf8("abc")))) {
      events.names.clear();
      text(to(echo()).post(body));
      assertEquals(
          "callStart, connectionAcquired, requestHeadersStart, requestHeadersEnd, requestBodyStart, requestBodyEnd 3, "
              + "responseHeadersStart, responseHeadersEnd, responseBodyStart, responseBodyEnd 8, connectionReleased, callEnd",
          String.join(", ", events.names));
    }
  }

  @Test
  public void aCallEndsOnlyWhenItsBodyDoes() throws IOException {
    Response response = send(to(hello()));
    assertEquals("responseHeadersEnd", events.last());
    response.close();
    assertEquals("callEnd", events.last());
  }

  @Test
  public void aCallWithAnEmptyBodyEndsUnclosed() throws IOException {
    assertEquals(200, send(to(serve(visit -> visit.reply(200, "")))).code());
    assertEquals("callEnd", events.last());
  }

  @Test
  public void aLoggingNetworkInterceptorSeesEachHop() throws IOException {
    List<String> log = new ArrayList<>();
    change(client.newBuilder().addNetworkInterceptor(
        new HttpLoggingInterceptor(log::add).setLevel(HttpLoggingInterceptor.Level.BODY)));
    String target = hello();
    assertEquals("hello", get(serve(visit -> visit.reply(302, "", "Location: " + target))));
    List<String> statuses = log.stream().filter(line -> line.matches("<-- \\d.*")).map(line -> line.substring(4, 7)).toList();
    assertEquals(List.of("302", "200"), statuses);
    assertTrue(log.containsAll(List.of("Accept-Encoding: gzip", "hello")));
  }

  @Test
  public void networkInterceptorsRewriteBothWaysInOrder() throws IOException {
    for (String mark : List.of("a", "b")) {
      change(client.newBuilder().addNetworkInterceptor(chain -> {
        Request marked = chain.request().newBuilder().addHeader("X-Mark", mark).build();
        return chain.proceed(marked).newBuilder().addHeader("X-Mark", mark).build();
      }));
    }
    try (Response response = send(to(serve(visit -> visit.reply(200, "" + visit.headers.values("X-Mark")))))) {
      assertEquals("[a, b] [b, a]", response.body().string() + " " + response.headers("X-Mark"));
    }
  }

  @Test
  public void aNetworkInterceptorMayChangeMethodAndBody() throws IOException {
    RequestBody body = streamed(Kind.ONE_SHOT, -1, sink -> sink.writeUtf8("new"));
    change(client.newBuilder().addNetworkInterceptor(chain -> chain.proceed(chain.request().newBuilder().put(body).build())));
    assertEquals("PUT new", get(echo()));
  }

  @Test
  public void aNetworkInterceptorSeesTheConnection() throws IOException {
    change(client.newBuilder().addNetworkInterceptor(chain -> {
      Connection connection = chain.connection();
      assertEquals(protocol, Events.name(connection.protocol()));
      assertEquals(new InetSocketAddress(Edge.LOOPBACK, Edge.PORT), connection.route().socketAddress());
      assertEquals("edge.test", connection.route().address().url().host());
      assertEquals(Edge.LOOPBACK, connection.socket().getInetAddress());
      assertEquals(Edge.LEAF.certificate(), connection.handshake().peerCertificates().get(0));
      assertEquals(30_000, chain.readTimeoutMillis());
      assertEquals("label", chain.call().request().tag());
      return chain.proceed(chain.request());
    }));
    assertEquals("hello", text(to(hello()).tag("label")));
  }

  @Test
  public void aNetworkInterceptorMustKeepOkHttpsRules() {
    List<Interceptor> unruly = List.of(
        chain -> {
          chain.proceed(chain.request()).close();
          return chain.proceed(chain.request());
        },
        chain -> chain.proceed(to("https://other.test/").build()),
        chain -> chain.withReadTimeout(1, TimeUnit.SECONDS).proceed(chain.request()),
        chain -> new Response.Builder().request(chain.request()).protocol(Protocol.HTTP_2).code(200).message("").build());
    for (Interceptor interceptor : unruly) {
      OkHttpClient broken = client.newBuilder().addNetworkInterceptor(interceptor).build();
      assertThrows(IllegalStateException.class, () -> broken.newCall(to(hello()).build()).execute());
    }
  }

  @Test
  public void aNetworkInterceptorsExceptionFailsTheCall() {
    IOException own = new IOException("offline");
    change(client.newBuilder().addNetworkInterceptor(chain -> {
      throw own;
    }));
    assertSame(own, assertThrows(IOException.class, () -> get(hello())));
    assertEquals("callFailed", events.last());
  }

  @Test
  public void interceptorsOnEitherSideMayRetry() throws IOException {
    AtomicInteger visits = new AtomicInteger();
    Interceptor twice = chain -> {
      chain.proceed(chain.request()).close();
      return chain.proceed(chain.request());
    };
    OkHttpClient.Builder builder = client.newBuilder().addInterceptor(twice);
    builder.interceptors().add(0, twice);
    change(builder);
    assertEquals("4", get(serve(visit -> visit.reply(200, "" + visits.incrementAndGet()))));
    assertEquals(1, Collections.frequency(events.names, "callEnd"));
  }

  @Test
  public void aRetryWithTheLastResponseOpenIsRefused() {
    change(client.newBuilder().addInterceptor(chain -> {
      try (Response open = chain.proceed(chain.request())) {
        return chain.proceed(open.request());
      }
    }));
    assertThrows(IllegalStateException.class, () -> get(hello()));
  }
}
