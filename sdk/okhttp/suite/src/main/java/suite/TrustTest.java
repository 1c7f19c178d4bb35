package suite;

import static org.junit.Assert.assertEquals;
import static org.junit.Assert.assertThrows;
import static org.junit.Assert.assertTrue;

import dev.fulmar.Fulmar;
import java.io.IOException;
import java.net.InetSocketAddress;
import java.net.Proxy;
import java.net.ProxySelector;
import java.net.ServerSocket;
import java.net.Socket;
import java.net.UnknownHostException;
import java.util.List;
import java.util.Set;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.CopyOnWriteArrayList;
import java.util.concurrent.atomic.AtomicInteger;
import javax.net.ssl.SSLHandshakeException;
import javax.net.ssl.SSLPeerUnverifiedException;
import javax.net.ssl.SSLServerSocket;
import okhttp3.CertificatePinner;
import okhttp3.OkHttpClient;
import okhttp3.Protocol;
import okhttp3.Response;
import okhttp3.TlsVersion;
import okhttp3.WebSocket;
import okhttp3.WebSocketListener;
import okhttp3.tls.HandshakeCertificates;
import okhttp3.tls.HeldCertificate;
import okio.BufferedSource;
import okio.ByteString;
import okio.Okio;
import org.junit.Test;
import suite.rig.Behaviour;
import suite.rig.Edge;
import suite.rig.Origin;
import suite.rig.Wait;

/** Names, certificates, and the requests that stay OkHttp's. */
public class TrustTest extends Behaviour {
  private final AtomicInteger visits = new AtomicInteger();
  private final String url = serve(visit -> visit.reply(200, "" + visits.incrementAndGet()));

  @Test
  public void theHandshakeHasTheChainUpToItsRoot() throws IOException {
    try (Response response = send(to(url))) {
      assertEquals(TlsVersion.TLS_1_3, response.handshake().tlsVersion());
      assertTrue(response.handshake().cipherSuite().javaName().matches("TLS_(AES|CHACHA20)_.*"));
      assertEquals(List.of(Edge.LEAF.certificate(), Edge.ROOT.certificate()), response.handshake().peerCertificates());
    }
  }

  @Test
  public void anUnknownAuthorityIsRefusedThoughAnotherClientIsConnected() throws IOException {
    get(url);
    HeldCertificate other = new HeldCertificate.Builder().certificateAuthority(0).build();
    HandshakeCertificates trust = new HandshakeCertificates.Builder().addTrustedCertificate(other.certificate()).build();
    change(client.newBuilder().sslSocketFactory(trust.sslSocketFactory(), trust.trustManager()));
    assertThrows(SSLHandshakeException.class, () -> get(url));
    assertEquals(1, visits.get());
  }

  @Test
  public void aCertificateForAnotherNameIsRefused() {
    if (fulmar != null) {
      fulmar.close();
      use(new Fulmar.Builder().hint("wrong.test", Edge.PORT));
    }
    assertThrows(SSLPeerUnverifiedException.class, () -> get(url.replace("edge.", "wrong.")));
    assertEquals(0, visits.get());
  }

  @Test
  public void theHostnameVerifierDecides() throws IOException {
    List<Object> seen = new CopyOnWriteArrayList<>();
    change(client.newBuilder().hostnameVerifier((host, session) -> {
      try {
        return seen.addAll(List.of(host, session.getPeerCertificates()[0]));
      } catch (SSLPeerUnverifiedException e) {
        return false;
      }
    }));
    assertEquals("1", get(url));
    assertEquals(List.of("edge.test", Edge.LEAF.certificate()), seen.subList(0, 2));
    change(client.newBuilder().hostnameVerifier((host, session) -> false));
    assertThrows(SSLPeerUnverifiedException.class, () -> get(url));
    assertEquals(1, visits.get());
  }

  @Test
  public void aPinOnTheRootIsMetThoughTheServerDoesNotSendIt() throws IOException {
    pin(Edge.ROOT);
    assertEquals("1", get(url));
  }

  @Test
  public void aWrongPinIsRefusedThoughAnotherClientIsConnected() throws IOException {
    get(url);
    pin(new HeldCertificate.Builder().build());
    IOException e = assertThrows(SSLPeerUnverifiedException.class, () -> get(url));
    assertTrue(e.getMessage().startsWith("Certificate pinning failure!"));
    assertEquals(1, visits.get());
  }

  @Test
  public void theAppsDnsIsAsked() throws IOException {
    List<String> asked = new CopyOnWriteArrayList<>();
    change(client.newBuilder().dns(host -> {
      asked.add(host);
      return DNS.lookup(host);
    }));
    assertEquals("1", get(url));
    assertEquals(Set.of("edge.test"), Set.copyOf(asked));
  }

  @Test
  public void aFailedLookupIsTheAppsOwnException() {
    change(client.newBuilder().dns(host -> {
      throw new UnknownHostException("not today");
    }));
    assertEquals("not today", assertThrows(UnknownHostException.class, () -> get(url)).getMessage());
  }

  @Test
  public void cleartextIsOkHttps() throws IOException {
    assertEquals("1", get(url.replace("https", "http").replace(":" + Edge.PORT, ":" + Edge.ORIGIN.port())));
    expectOnly("http/1.1");
  }

  @Test
  public void aProxyIsNeverBypassed() throws IOException {
    try (ServerSocket server = new ServerSocket(0, 5, Edge.LOOPBACK)) {
      Wait.background(() -> {
        while (true) tunnel(server.accept());
      });
      Proxy proxy = new Proxy(Proxy.Type.HTTP, server.getLocalSocketAddress());
      OkHttpClient direct = client;
      change(direct.newBuilder().proxy(proxy));
      assertEquals("1", get(url));
      change(direct.newBuilder().proxySelector(ProxySelector.of((InetSocketAddress) proxy.address())));
      assertEquals("2", get(url));
    }
    expectOnly("h2");
  }

  @Test
  public void aWebSocketIsOkHttps() throws Exception {
    String socket = serve(visit -> {
      String key = visit.headers.get("Sec-WebSocket-Key") + "258EAFA5-E914-47DA-95CA-C5AB0DC85B11";
      String accept = "Sec-WebSocket-Accept: " + ByteString.encodeUtf8(key).sha1().base64();
      visit.head(101, "Connection: Upgrade", "Upgrade: websocket", accept);
      visit.awaitHangUp();
    });
    CompletableFuture<Protocol> opened = new CompletableFuture<>();
    WebSocket webSocket = client.newWebSocket(to(socket).build(), new WebSocketListener() {
      @Override public void onOpen(WebSocket s, Response response) { opened.complete(response.protocol()); }
      @Override public void onFailure(WebSocket s, Throwable t, Response r) { opened.completeExceptionally(t); }
    });
    assertEquals(Protocol.HTTP_1_1, opened.get());
    webSocket.cancel();
  }

  @Test
  public void aServerThatTakesAClientCertificateStaysOnTcpWhateverItAdvertises() throws IOException {
    HandshakeCertificates both =
        new HandshakeCertificates.Builder().addTrustedCertificate(Edge.ROOT.certificate()).heldCertificate(Edge.LEAF).build();
    try (SSLServerSocket server =
        (SSLServerSocket) both.sslContext().getServerSocketFactory().createServerSocket(0, 5, Edge.LOOPBACK)) {
      server.setNeedClientAuth(true);
      String path = new Origin(server).add(visit -> visit.reply(200, "known", "Alt-Svc: h3=\":" + Edge.PORT + "\""));
      change(client.newBuilder().sslSocketFactory(both.sslSocketFactory(), both.trustManager()));
      for (int i = 0; i < 20; i++) assertEquals("known", get("https://edge.test:" + server.getLocalPort() + path));
    }
    expectOnly("http/1.1");
  }

  private void pin(HeldCertificate held) {
    String pin = CertificatePinner.pin(held.certificate());
    change(client.newBuilder().certificatePinner(new CertificatePinner.Builder().add("edge.test", pin).build()));
  }

  private static void tunnel(Socket near) throws IOException {
    BufferedSource from = Okio.buffer(Okio.source(near));
    while (!from.readUtf8LineStrict().isEmpty()) {}
    Socket far = new Socket(Edge.LOOPBACK, Edge.PORT);
    near.getOutputStream().write("HTTP/1.1 200 OK\r\n\r\n".getBytes());
    Wait.background(() -> near.getInputStream().transferTo(far.getOutputStream()));
    Wait.background(() -> far.getInputStream().transferTo(near.getOutputStream()));
  }
}
