package suite;

import static org.junit.Assert.assertEquals;
import static org.junit.Assert.assertFalse;
import static org.junit.Assert.assertThrows;
import static org.junit.Assert.assertTrue;

import dev.fulmar.Delivery;
import dev.fulmar.Fulmar;
import java.io.IOException;
import java.util.Collections;
import java.util.List;
import java.util.concurrent.atomic.AtomicInteger;
import okhttp3.HttpUrl;
import okhttp3.RequestBody;
import okhttp3.Response;
import okio.Buffer;
import org.junit.After;
import org.junit.Before;
import org.junit.Test;
import suite.rig.Origin;
import suite.rig.Relay;
import suite.rig.Rig;
import suite.rig.Wait;

/** OkHttp as the TCP leg: discovery, racing, falling back and resuming. */
public class FallbackTest extends Rig {
  private final AtomicInteger visits = new AtomicInteger();
  private Relay relay;

  @Before
  public void setUp() throws IOException {
    relay = new Relay();
    use(new Fulmar.Builder().hint("edge.test", relay.port));
  }

  @After
  public void closeRelay() throws IOException {
    relay.close();
  }

  @Test
  public void anOriginWithoutAHintIsDiscoveredOverTcp() throws IOException {
    String url = hello();
    for (int i = 0; i < 500 && !events.protocols.contains("h3"); i++) get(url);
    assertEquals(List.of("h2", "h3"), events.protocols.stream().distinct().toList());
    assertTrue(fulmar.recentRecords().get(0).contains("\"why\":\"undiscovered\""));
    assertTrue(fulmar.recentRecords().get(0).contains("\"bytes_received\":5"));
  }

  @Test
  public void withUdpBlockedTheRacingConnectionCarriesTheCall() throws IOException {
    relay.udpAllowance.set(0);
    assertEquals("1", get(counting()));
    assertEquals(List.of("h2"), events.protocols);
    assertEquals(1, relay.tcpConnections.get());
    assertEquals("callEnd", events.last());
  }

  @Test
  public void withUdpBlockedAOneShotBodyIsWrittenOnce() throws IOException {
    relay.udpAllowance.set(0);
    RequestBody body = streamed(Kind.ONE_SHOT, -1, sink -> sink.writeUtf8("" + visits.incrementAndGet()));
    assertEquals("1", text(to(serve(relay.port, visit -> visit.reply(200, visit.body()))).put(body)));
  }

  @Test
  public void aOneShotBodyThatLosesItsConnectionIsNotWrittenAgain() throws IOException {
    get(serve(relay.port, visit -> visit.reply(200, "")));
    RequestBody body = streamed(Kind.ONE_SHOT, -1, sink -> {
      relay.udpAllowance.set(0);
      sink.writeUtf8("" + visits.incrementAndGet());
    });
    assertThrows(IOException.class, () -> send(to(serve(relay.port, visit -> visit.reply(200, visit.body()))).put(body)));
    assertEquals(1, visits.get());
    assertEquals("callFailed", events.last());
  }

  @Test
  public void aPostThatMayHaveBeenProcessedIsNotSentAgain() {
    assertThrows(IOException.class, () -> send(to(losingItsAnswer()).post(body("pay"))));
    assertEquals(1, visits.get());
  }

  @Test
  public void aPostThatIsMarkedSafeIsSentAgain() throws IOException {
    assertEquals("2", text(to(losingItsAnswer()).post(body("pay")).tag(Delivery.class, Delivery.SAFE_TO_RESEND)));
  }

  @Test
  public void aStreamedPostThatIsMarkedSafeIsWrittenAgain() throws IOException {
    RequestBody body = streamed(Kind.REPEATABLE, -1, sink -> sink.writeUtf8("pay"));
    assertEquals("2", text(to(losingItsAnswer()).post(body).tag(Delivery.class, Delivery.SAFE_TO_RESEND)));
  }

  private String losingItsAnswer() {
    return serve(relay.port, visit -> {
      assertEquals("pay", visit.body().readUtf8());
      // Time enough for the request to be acknowledged.
      Thread.sleep(200);
      relay.udpAllowance.set(0);
      visit.reply(200, "" + visits.incrementAndGet());
    });
  }

  @Test
  public void aGetThatMeetsABlackHoleMovesToTcpAndPassesNetworkInterceptorsOnce() throws IOException {
    AtomicInteger intercepted = new AtomicInteger();
    change(client.newBuilder().addNetworkInterceptor(chain ->
        chain.proceed(chain.request().newBuilder().header("X-Pass", "" + intercepted.incrementAndGet()).build())));
    String url = serve(relay.port, visit -> visit.reply(200, visit.headers.get("X-Pass")));
    assertEquals("1", get(url));
    relay.udpAllowance.set(0);
    assertEquals("2", get(url));
    assertEquals(List.of("h3", "h2"), events.protocols);
    assertEquals(2, Collections.frequency(events.names, "callEnd"));
  }

  @Test
  public void aDownloadThatMeetsABlackHoleResumesOverTcp() throws IOException {
    download(file(noise(2_000_000)));
  }

  @Test
  public void aDownloadResumesFromAServerThatIgnoresRanges() throws IOException {
    download(visit -> visit.reply(200, new Buffer().write(noise(2_000_000)), "ETag: \"v1\"", "Accept-Ranges: bytes"));
  }

  @Test
  public void aDownloadThatChangedMeanwhileFails() {
    assertThrows(IOException.class, () -> download(visit ->
        visit.reply(200, new Buffer().write(noise(2_000_000)), "ETag: \"v" + visits.incrementAndGet() + "\"")));
    assertEquals("callFailed", events.last());
  }

  private void download(Origin.Handler handler) throws IOException {
    relay.udpAllowance.set(500_000);
    try (Response response = send(to(serve(relay.port, handler)))) {
      assertEquals(List.of("h3"), events.protocols);
      assertEquals(noise(2_000_000).sha256(), response.body().byteString().sha256());
    }
    assertTrue(events.names.contains("responseBodyEnd 2000000"));
    assertTrue(fulmar.recentRecords().get(0), fulmar.recentRecords().get(0).contains("\"protocol\":\"h2\""));
  }

  @Test
  public void aPreconnectOpensTheConnectionThatTheCallUses() throws IOException {
    String url = counting();
    fulmar.preconnect(client, HttpUrl.get(url));
    Wait.until("the handshake is under way", () -> relay.datagrams.get() > 2);
    assertEquals("1", get(url));
    assertFalse(events.names.contains("dnsStart"));
    assertEquals(List.of("h3"), events.protocols);
  }

  @Test
  public void anIdleConnectionSendsNothing() throws Exception {
    get(counting());
    int seen;
    int rounds = 0;
    do {
      assertTrue("it never falls silent", ++rounds < 6);
      seen = relay.datagrams.get();
      Thread.sleep(1500);
    } while (relay.datagrams.get() != seen);
  }

  private String counting() {
    return serve(relay.port, visit -> visit.reply(200, "" + visits.incrementAndGet()));
  }
}
