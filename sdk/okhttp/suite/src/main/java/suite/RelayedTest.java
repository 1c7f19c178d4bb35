package suite;

import static org.junit.Assert.assertEquals;
import static org.junit.Assert.assertFalse;
import static org.junit.Assert.assertThrows;
import static org.junit.Assert.assertTrue;

import dev.fulmar.Delivery;
import dev.fulmar.Fulmar;
import dev.fulmar.LocalProxy;
import dev.fulmar.RequestRecord;
import java.io.IOException;
import java.net.InetSocketAddress;
import java.net.ProtocolException;
import java.net.Proxy;
import java.net.UnknownHostException;
import java.util.List;
import java.util.concurrent.BlockingQueue;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.LinkedBlockingQueue;
import java.util.concurrent.atomic.AtomicInteger;
import javax.net.ssl.SSLPeerUnverifiedException;
import javax.net.ssl.SSLServerSocket;
import okhttp3.CertificatePinner;
import okhttp3.Credentials;
import okhttp3.Response;
import okhttp3.WebSocket;
import okhttp3.WebSocketListener;
import okhttp3.tls.HandshakeCertificates;
import okhttp3.tls.HeldCertificate;
import okio.BufferedSink;
import okio.ByteString;
import org.junit.After;
import org.junit.Before;
import org.junit.Test;
import suite.rig.Edge;
import suite.rig.Origin;
import suite.rig.Rig;
import suite.rig.Server;

/** Calls through an edge's relay. The app's {@code Dns} knows the target only once a test says so, so no race decides the way. */
public class RelayedTest extends Rig {
  private static final HandshakeCertificates MUTUAL =
      new HandshakeCertificates.Builder().addTrustedCertificate(Edge.ROOT.certificate()).heldCertificate(Edge.LEAF).build();

  private final BlockingQueue<RequestRecord> records = new LinkedBlockingQueue<>();
  private volatile boolean directWorks;
  private SSLServerSocket picky;
  private Server relay;

  @Before
  public void setUp() throws IOException {
    picky = (SSLServerSocket) MUTUAL.sslContext().getServerSocketFactory().createServerSocket(0, 5, Edge.LOOPBACK);
    picky.setNeedClientAuth(true);
    relay = Server.relayTo(Edge.PORT, picky.getLocalPort());
    use(new Fulmar.Builder().relay("https://other.test:" + relay.port, "LocalHost").requestListener(records::add));
    change(client.newBuilder().dns(host -> {
      if (host.equals("localhost") && !directWorks) throw new UnknownHostException("not directly");
      return DNS.lookup(host);
    }));
  }

  @After
  public void stop() throws IOException {
    relay.close();
    picky.close();
  }

  private static String relayed(Origin.Handler handler) {
    return listed(serve(handler));
  }

  private static String listed(String url) {
    return url.replace("edge.test", "localhost");
  }

  @Test
  public void callsShareOneTunnelAndTheFirstHearsOfIt() throws Exception {
    String url = relayed(file(noise(300_000)));
    for (int i = 0; i < 3; i++) {
      try (Response response = send(to(url))) {
        assertEquals(noise(300_000), response.body().byteString());
        assertEquals(Edge.LEAF.certificate(), response.handshake().peerCertificates().get(0));
      }
      RequestRecord record = records.take();
      assertEquals(List.of(true, "relay", "h2"), List.of(record.isRelayed(), record.getWhy(), record.getProtocol()));
    }
    assertEquals(List.of("callStart", "connectStart", "secureConnectStart", "secureConnectEnd", "connectEnd", "connectionAcquired"),
        events.names.subList(0, 6));
    assertEquals(List.of(1L, 1), List.of(events.names.stream().filter("connectStart"::equals).count(), client.connectionPool().connectionCount()));
  }

  @Test
  public void aRedirectMayLeaveTheRelayAndComeBack() throws Exception {
    String last = listed(hello());
    String middle = serve(visit -> visit.reply(302, "", "Location: " + last));
    assertEquals("hello", get(relayed(visit -> visit.reply(302, "", "Location: " + middle))));
    assertEquals(List.of(true, false, true), List.of(records.take().isRelayed(), records.take().isRelayed(), records.take().isRelayed()));
  }

  @Test
  public void pinsJudgeTheOriginsOwnCertificate() throws IOException {
    String url = listed(hello());
    for (HeldCertificate pinned : List.of(Edge.ROOT, new HeldCertificate.Builder().build())) {
      change(client.newBuilder().certificatePinner(new CertificatePinner.Builder().add("localhost", CertificatePinner.pin(pinned.certificate())).build()));
      if (pinned == Edge.ROOT) assertEquals("hello", get(url));
      else assertThrows(SSLPeerUnverifiedException.class, () -> get(url));
      directWorks = true;
    }
  }

  @Test
  public void aClientCertificateReachesAnHttp1Origin() throws Exception {
    String path = new Origin(picky).add(visit -> visit.reply(200, "known"));
    change(client.newBuilder().sslSocketFactory(MUTUAL.sslSocketFactory(), MUTUAL.trustManager()));
    for (int i = 0; i < 3; i++) {
      assertEquals("known", text(to("https://localhost:" + picky.getLocalPort() + path).header("Connection", "close")));
      assertTrue(records.take().isRelayed());
    }
  }

  @Test
  public void aDuplexCallEndsWithTrailersAsInGrpc() throws Exception {
    String url = relayed(visit -> {
      visit.head(200, "Transfer-Encoding: chunked", "Trailer: grpc-status");
      for (okio.Buffer part; (part = visit.readPart()) != null; ) visit.chunk(part.readUtf8());
      visit.write("0\r\ngrpc-status: 0\r\n\r\n");
    });
    CompletableFuture<BufferedSink> sink = new CompletableFuture<>();
    try (Response response = send(to(url).header("TE", "trailers").post(streamed(Kind.DUPLEX, -1, sink::complete)))) {
      for (String word : List.of("one", "two")) {
        sink.get().writeUtf8(word).flush();
        assertEquals(word, response.body().source().readUtf8(3));
      }
      sink.get().close();
      assertTrue(response.body().source().exhausted());
      assertEquals("0", response.trailers().get("grpc-status"));
    }
  }

  @Test
  public void aWebSocketCrossesItAndOutlivesClose() throws Exception {
    CompletableFuture<Void> closed = new CompletableFuture<>();
    String url = relayed(visit -> {
      String key = visit.headers.get("Sec-WebSocket-Key") + "258EAFA5-E914-47DA-95CA-C5AB0DC85B11";
      visit.head(101, "Connection: Upgrade", "Upgrade: websocket", "Sec-WebSocket-Accept: " + ByteString.encodeUtf8(key).sha1().base64());
      visit.write(ByteString.decodeHex("810161"));
      closed.get();
      visit.write(ByteString.decodeHex("810162"));
      visit.awaitHangUp();
    });
    BlockingQueue<String> heard = new LinkedBlockingQueue<>();
    WebSocket socket = client.newWebSocket(to(url).build(), new WebSocketListener() {
      @Override public void onMessage(WebSocket s, String text) { heard.add(text); }
      @Override public void onFailure(WebSocket s, Throwable t, Response r) { heard.add(t.toString()); }
    });
    assertEquals("a", heard.take());
    fulmar.close();
    closed.complete(null);
    assertEquals("b", heard.take());
    socket.cancel();
  }

  @Test
  public void theAppsProxyAndATcpOnlyTagWin() {
    String url = listed(hello());
    assertThrows(UnknownHostException.class, () -> text(to(url).tag(Delivery.class, Delivery.TCP_ONLY)));
    change(client.newBuilder().proxy(new Proxy(Proxy.Type.HTTP, new InetSocketAddress(Edge.LOOPBACK, Edge.ORIGIN.port()))));
    assertTrue(assertThrows(IOException.class, () -> get(url)).getMessage().contains("CONNECT: 404"));
  }

  @Test
  public void anOriginsProxyChallengeNeverGetsTheAppsCredentials() {
    change(client.newBuilder().proxyAuthenticator((route, response) -> { throw new AssertionError("it was asked"); }));
    assertThrows(ProtocolException.class, () -> get(relayed(visit -> visit.reply(407, ""))));
  }

  @Test
  public void whenItDiesABodyFailsAndCallsGoOnDirectly() throws Exception {
    String stalled = relayed(visit -> {
      visit.head(200, "Content-Length: 9");
      visit.write("a");
      over.await();
    });
    try (Response response = send(to(stalled))) {
      assertEquals("a", response.body().source().readUtf8(1));
      directWorks = true;
      relay.close();
      assertEquals("hello", get(listed(hello())));
      assertThrows(IOException.class, () -> response.body().string());
    }
    assertEquals("POST x", text(to(listed(echo())).post(body("x"))));
  }

  @Test
  public void aHostThatItRefusesIsReachedDirectlyAndAPostRunsOnce() throws Exception {
    directWorks = true;
    AtomicInteger runs = new AtomicInteger();
    try (Server unlisted = new Server(Server.Kind.EDGE, Edge.LEAF, Edge.ORIGIN)) {
      String url = listed(serve(unlisted.port, visit -> visit.reply(200, visit.body().readUtf8() + runs.incrementAndGet())));
      assertEquals("x1", text(to(url).post(streamed(Kind.ONE_SHOT, 1, sink -> sink.writeUtf8("x")))));
    }
    assertFalse(records.take().isRelayed());
  }

  @Test
  public void anotherStackUsesTheLocalProxyWithItsSecret() throws IOException {
    try (LocalProxy proxy = fulmar.localProxy(client)) {
      change(plain().proxy(new Proxy(Proxy.Type.HTTP, new InetSocketAddress("127.0.0.1", proxy.getPort()))));
      assertThrows(IOException.class, () -> get(listed(hello())));
      String credentials = Credentials.basic("app", proxy.getSecret());
      change(client.newBuilder().proxyAuthenticator((route, r) -> r.request().newBuilder().header("Proxy-Authorization", credentials).build()));
      assertEquals("hello", get(listed(hello())));
      fulmar.setEnabled(false);
      client.connectionPool().evictAll();
      assertThrows(IOException.class, () -> get(listed(hello())));
    }
  }

  @Test
  public void aBadSettingIsRefusedAtOnce() {
    Fulmar.Builder builder = new Fulmar.Builder();
    for (String url : List.of("edge.test", "http://edge.test", "https://edge.test/a", "https://me:pw@edge.test", "https://edge.test?a")) {
      assertThrows(url, IllegalArgumentException.class, () -> builder.relay(url, "*"));
    }
    for (String host : List.of("", "a.test:443", "a.*.test", "*.")) {
      assertThrows(host, IllegalArgumentException.class, () -> builder.relay("https://edge.test", host));
    }
    assertThrows(IllegalArgumentException.class, () -> builder.relay("https://edge.test"));
    assertThrows(IllegalArgumentException.class, () -> builder.relayToken("a b"));
  }
}
