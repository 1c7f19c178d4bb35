package suite;

import static org.junit.Assert.assertEquals;
import static org.junit.Assert.assertFalse;
import static org.junit.Assert.assertSame;
import static org.junit.Assert.assertThrows;
import static org.junit.Assert.assertTrue;

import dev.fulmar.Fulmar;
import dev.fulmar.Http3Exception;
import dev.fulmar.Labels;
import dev.fulmar.Priority;
import dev.fulmar.RequestRecord;
import java.io.IOException;
import java.net.SocketTimeoutException;
import java.security.cert.X509Certificate;
import java.time.Duration;
import java.util.ArrayList;
import java.util.Collections;
import java.util.Comparator;
import java.util.List;
import java.util.Map;
import java.util.concurrent.BlockingQueue;
import java.util.concurrent.CopyOnWriteArrayList;
import java.util.concurrent.CountDownLatch;
import java.util.concurrent.LinkedBlockingQueue;
import java.util.concurrent.TimeUnit;
import java.util.concurrent.atomic.AtomicBoolean;
import java.util.concurrent.atomic.AtomicInteger;
import java.util.concurrent.locks.LockSupport;
import javax.net.ssl.HostnameVerifier;
import javax.net.ssl.SSLPeerUnverifiedException;
import javax.net.ssl.X509TrustManager;
import okhttp3.Call;
import okhttp3.Response;
import org.junit.Test;
import suite.rig.Edge;
import suite.rig.Origin;
import suite.rig.Rig;
import suite.rig.Server;
import suite.rig.Wait;

/** Fulmar's own API. */
public class ControlTest extends Rig {
  private static final String KILL = "{\"version\": 1, \"kill\": true}";

  @Test
  public void itCanBeSwitchedOffAndOn() throws IOException {
    use(hinted());
    for (boolean on : new boolean[] {true, false, true}) {
      fulmar.setEnabled(on);
      get(hello());
    }
    assertEquals(List.of("h3", "h2", "h3"), events.protocols);
  }

  @Test
  public void afterCloseACallInFlightFinishesAndLaterOnesUseTcp() throws IOException {
    use(hinted());
    try (Response response = send(to(serve(file(noise(6_000_000)))))) {
      fulmar.close();
      fulmar.close();
      assertEquals(noise(6_000_000).sha256(), response.body().byteString().sha256());
    }
    fulmar.setEnabled(true);
    fulmar.setPolicy(KILL);
    fulmar.setDataSaver(true);
    assertEquals("hello", get(hello()));
    assertEquals(List.of("h3", "h2"), events.protocols);
    assertEquals(List.of(), fulmar.recentRecords());
  }

  @Test
  public void closingOneInstanceLeavesAnother() throws IOException {
    try (Fulmar other = hinted().build()) {
      plain().addInterceptor(other.interceptor()).build().newCall(to(hello()).build()).execute().close();
      use(hinted());
    }
    get(hello());
    assertEquals(List.of("h3"), events.protocols);
  }

  @Test
  public void aPolicyActsAtOnceAndOutlivesTheInstance() throws IOException {
    use(hinted().stateDirectory(folder.getRoot()));
    get(hello());
    assertEquals("http3", fulmar.arm("edge.test"));
    fulmar.setPolicy(KILL);
    get(hello());
    fulmar.close();
    use(hinted().stateDirectory(folder.getRoot()));
    get(hello());
    assertEquals(List.of("h3", "h2", "h2"), events.protocols);
    assertTrue(fulmar.recentRecords().get(0).contains("\"why\":\"policy\""));
  }

  @Test
  public void aBadPolicyIsRefusedAndTheOldOneStays() {
    use(hinted().initialPolicy(KILL));
    Exception e = assertThrows(IllegalArgumentException.class, () -> fulmar.setPolicy("{\"version\": 1, \"kil\": false}"));
    assertTrue(e.getMessage(), e.getMessage().contains("kil"));
    assertTrue(fulmar.isActive());
    assertEquals("tcp", fulmar.arm("edge.test"));
  }

  @Test
  public void whatWasDiscoveredOutlivesTheInstance() throws IOException {
    use(new Fulmar.Builder().stateDirectory(folder.getRoot()));
    get(hello());
    fulmar.close();
    client.connectionPool().evictAll();
    use(new Fulmar.Builder().stateDirectory(folder.getRoot()));
    for (int i = 0; i < 500 && !events.protocols.contains("h3"); i++) get(hello());
    assertFalse(fulmar.recentRecords().get(0).contains("\"why\":\"undiscovered\""));
    assertTrue(events.protocols.contains("h3"));
  }

  @Test
  public void withEdgesOnlyAnotherServerStaysOnTcp() throws IOException {
    try (Server other = new Server(Server.Kind.EDGE, Edge.LEAF, Edge.ORIGIN, "--no-repair")) {
      use(hinted().hint("edge.test", other.port).edgesOnly(true));
      String url = serve(other.port, visit -> visit.reply(200, "hello"));
      do {
        get(url);
        assertFalse(events.protocols.contains("h3"));
      } while (!fulmar.recentRecords().toString().contains("\"why\":\"not-an-edge\""));
      while (!events.protocols.contains("h3")) get(hello());
    }
  }

  @Test
  public void aRecordHasTheLabelsAndNoQuery() throws Exception {
    BlockingQueue<String> records = new LinkedBlockingQueue<>();
    use(hinted().recordListener(records::add));
    text(to(hello() + "?token=secret").tag(Labels.class, new Labels(Map.of("screen", "feed \"🐦\""))));
    String record = records.take();
    for (String part : List.of("\"protocol\":\"h3\"", "\"status\":200", "\"error\":null", "\"screen\":\"feed \\\"🐦\\\"\"")) {
      assertTrue(record, record.contains(part));
    }
    assertFalse(record.contains("secret"));
    assertEquals(List.of(record), fulmar.recentRecords());
  }

  @Test
  public void aTypedRecordHasItsCallsRequestAtEachHop() throws Exception {
    BlockingQueue<RequestRecord> records = new LinkedBlockingQueue<>();
    use(hinted().requestListener(records::add));
    String target = echo();
    Call call = client.newCall(to(serve(visit -> visit.reply(303, "", "Location: " + target))).post(body("123")).build());
    call.execute().body().string();
    List<RequestRecord> hops = new ArrayList<>(List.of(records.take(), records.take()));
    hops.sort(Comparator.comparing(RequestRecord::getStatus));
    for (RequestRecord hop : hops) {
      assertSame(call.request(), hop.getRequest());
      assertEquals("http3 h3 hint null 1", String.join(" ", hop.getArm(), hop.getProtocol(), hop.getWhy(), hop.getError(), "" + hop.getAttempts()));
      assertTrue(0 < hop.getFirstByteNanos() && hop.getFirstByteNanos() <= hop.getLastByteNanos());
      assertTrue(hop.toJson(), hop.toJson().contains("\"tags\":{}") && fulmar.recentRecords().contains(hop.toJson()));
    }
    RequestRecord last = hops.get(0);
    assertEquals(List.of(200L, 4L, -1L, -1L), List.of((long) last.getStatus(), last.getBytesReceived(), last.getDnsNanos(), last.getHandshakeNanos()));
    assertEquals(3, hops.get(1).getBytesSent());
    assertTrue(hops.get(1).getHandshakeNanos() > 0);
  }

  @Test
  public void aFailureHasItsKind() throws IOException {
    use(hinted());
    CountDownLatch headCame = new CountDownLatch(1);
    try (Response response = send(to(serve(visit -> {
      visit.head(200, "Content-Length: 1");
      headCame.await();
      throw new IOException("the origin dies");
    })))) {
      headCame.countDown();
      assertEquals("reset", assertThrows(Http3Exception.class, response.body()::string).getKind());
    }
  }

  @Test
  public void evictingSparesACallInFlightAndLeavesNoSessionToResume() throws IOException {
    use(hinted());
    get(hello());
    try (Response response = send(to(serve(file(noise(3_000_000)))))) {
      fulmar.evictConnections();
      assertEquals(noise(3_000_000).sha256(), response.body().byteString().sha256());
    }
    get(hello());
    assertEquals(2, Collections.frequency(events.names, "connectEnd"));
    assertFalse(String.join("", fulmar.recentRecords()).contains("\"zero_rtt\":true"));
  }

  @Test
  public void anIdleConnectionIsKeptForTheTimeThatTheAppSays() throws Exception {
    use(hinted().idleTimeout(100, TimeUnit.MILLISECONDS));
    get(hello());
    Thread.sleep(1000);
    get(hello());
    assertEquals(2, Collections.frequency(events.names, "connectEnd"));
  }

  @Test
  public void aRecordTellsATimeoutFromACancel() throws Exception {
    BlockingQueue<String> records = new LinkedBlockingQueue<>();
    use(hinted().recordListener(records::add));
    send(to(serve(visit -> {
      visit.head(200, "Content-Length: 1");
      visit.awaitHangUp();
    }))).close();
    assertTrue(records.take().contains("\"error\":\"cancelled\""));
    change(client.newBuilder().readTimeout(Duration.ofMillis(100)));
    assertThrows(SocketTimeoutException.class, () -> get(serve(Origin.Visit::awaitHangUp)));
    assertTrue(records.take().contains("\"error\":\"timeout\""));
  }

  @Test
  public void aPriorityReachesTheServerAndMayChangeInFlight() throws IOException {
    use(hinted());
    Priority priority = new Priority(1, true);
    String url = serve(visit -> visit.reply(200, noise(500_000).hex() + visit.headers.get("Priority")));
    try (Response response = send(to(url).tag(Priority.class, priority))) {
      priority.set(6, false);
      assertTrue(response.body().string().endsWith("u=1, i"));
    }
    assertTrue(text(to(url).tag(Priority.class, priority)).endsWith("u=6"));
  }

  @Test
  public void qualityIsUnknownUntilThereIsTraffic() throws IOException {
    use(hinted());
    assertEquals(-1, fulmar.networkQuality().getRttMillis(), 0);
    get(hello());
    Wait.until("there is a round-trip time", () -> fulmar.networkQuality().getRttMillis() > 0);
  }

  @Test
  public void dataSaverTakesANewConnection() throws IOException {
    use(hinted());
    get(hello());
    fulmar.setDataSaver(true);
    get(hello());
    assertEquals(List.of("h3", "h3"), events.protocols);
    assertEquals(2, Collections.frequency(events.names, "connectEnd"));
  }

  @Test
  public void aSessionIsNotResumedOnceItsCertificateIsRefused() throws IOException {
    use(hinted());
    AtomicBoolean trusted = new AtomicBoolean(true);
    AtomicInteger visits = new AtomicInteger();
    String url = serve(visit -> visit.reply(200, "" + visits.incrementAndGet()));
    change(client.newBuilder().hostnameVerifier((host, session) -> trusted.get()));
    get(url);
    get(url);
    trusted.set(false);
    fulmar.setDataSaver(true);
    client.connectionPool().evictAll();
    assertThrows(SSLPeerUnverifiedException.class, () -> get(url));
    assertEquals(2, visits.get());
  }

  @Test
  public void aTrustManagerThatTakesTheHostIsGivenIt() throws IOException {
    List<String> hosts = new CopyOnWriteArrayList<>();
    use(hinted());
    change(client.newBuilder().sslSocketFactory(TRUST.sslSocketFactory(), new X509TrustManager() {
      @Override public X509Certificate[] getAcceptedIssuers() { return TRUST.trustManager().getAcceptedIssuers(); }
      @Override public void checkClientTrusted(X509Certificate[] chain, String type) { throw new AssertionError(); }
      @Override public void checkServerTrusted(X509Certificate[] chain, String type) { throw new AssertionError(); }
      public void checkServerTrusted(X509Certificate[] chain, String type, String host) { hosts.add(host); }
    }));
    get(hello());
    assertEquals(List.of("h3"), events.protocols);
    assertEquals("edge.test", hosts.get(0));
  }

  @Test
  public void aHandshakeThatOutlastsItsHeadStartCarriesTheCallIfTcpIsSlower() throws IOException {
    use(hinted());
    HostnameVerifier names = client.hostnameVerifier();
    change(client.newBuilder().hostnameVerifier((host, session) -> {
      if (Thread.currentThread().getName().equals("Fulmar")) LockSupport.parkNanos(1_000_000_000);
      return names.verify(host, session);
    }));
    get(hello());
    assertEquals(List.of("h3"), events.protocols);
  }

  @Test
  public void aVerifierThatCrashesAcceptsNothing() {
    use(hinted());
    change(client.newBuilder().hostnameVerifier((host, session) -> {
      if (Thread.currentThread().getName().equals("Fulmar")) throw new StackOverflowError();
      return false;
    }));
    assertThrows(SSLPeerUnverifiedException.class, () -> get(hello()));
  }

  /** Here plain OkHttp throws a ProtocolException. */
  @Test
  public void noContentHasNoBodyWhateverItsLength() throws IOException {
    use(hinted());
    assertEquals("", get(serve(visit -> visit.head(204, "Content-Length: 4000"))));
    assertEquals(List.of("h3"), events.protocols);
  }

  @Test
  public void aHintIsRefusedWithItsValueOrLeavesFulmarOn() throws IOException {
    Fulmar.Builder builder = hinted();
    List<String> hosts = new ArrayList<>(List.of("*.example.com", ".a.test", "a..test", "a.test.", "a.test..", ".", "[::1]", "::1",
        "::ffff:1.2.3.4", "bücher.test", "a".repeat(64) + ".test", "a.".repeat(126) + "a.", "a.".repeat(127) + "a"));
    for (char c = ' '; c < 127; c++) hosts.add("a" + c + "b.test");
    List<String> refused = new ArrayList<>();
    for (String host : hosts) {
      try {
        builder.hint(host, 443);
      } catch (IllegalArgumentException e) {
        assertTrue(e.getMessage(), e.getMessage().contains(host));
        refused.add(host);
      }
    }
    assertTrue(refused.contains("*.example.com"));
    assertTrue(refused.toString(), Collections.disjoint(refused, List.of("a.test.", "[::1]", "bücher.test", "a_b.test")));
    use(builder);
    get(hello());
    assertEquals(List.of("h3"), events.protocols);
  }

  @Test
  public void badArgumentsAreRefusedAtOnce() {
    assertThrows(IllegalArgumentException.class, () -> new Fulmar.Builder().hint("a b", 443));
    assertThrows(IllegalArgumentException.class, () -> new Fulmar.Builder().hint("a.test", 0));
    assertThrows(IllegalArgumentException.class, () -> new Fulmar.Builder().libraryDigests("abc"));
    assertThrows(IllegalArgumentException.class, () -> new Fulmar.Builder().idleTimeout(0, TimeUnit.SECONDS));
    assertThrows(IllegalArgumentException.class, () -> new Priority(8, false));
  }
}
