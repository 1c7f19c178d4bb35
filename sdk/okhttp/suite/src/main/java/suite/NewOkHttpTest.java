package suite;

import static org.junit.Assert.assertEquals;
import static org.junit.Assert.assertThrows;
import static org.junit.Assert.assertTrue;

import dev.fulmar.Fulmar;
import java.io.IOException;
import java.net.InetAddress;
import java.net.ServerSocket;
import java.net.SocketTimeoutException;
import java.time.Duration;
import java.util.List;
import java.util.concurrent.atomic.AtomicReference;
import javax.net.ssl.SSLPeerUnverifiedException;
import okhttp3.Call;
import okhttp3.Dns;
import okhttp3.Protocol;
import okhttp3.Response;
import okhttp3.tls.HandshakeCertificates;
import okio.BufferedSink;
import okio.ByteString;
import org.junit.Test;
import suite.rig.Edge;
import suite.rig.Events;
import suite.rig.Origin;
import suite.rig.Relay;
import suite.rig.Rig;
import suite.rig.Wait;

/** What only OkHttp 5.5 has. */
public class NewOkHttpTest extends Rig {
  @Test
  public void anInterceptorsOwnTrustDecides() throws IOException {
    use(hinted());
    get(hello());
    change(client.newBuilder().addInterceptor(chain -> chain.withHostnameVerifier((host, session) -> false).proceed(chain.request())));
    assertThrows(SSLPeerUnverifiedException.class, () -> get(hello()));
  }

  @Test
  public void anHttpsRecordLeadsToHttp3() throws IOException {
    use(new Fulmar.Builder());
    try (ServerSocket server = tlsServer()) {
      String path = new Origin(server).add(visit -> visit.reply(200, ""));
      answerWith(new Dns.Record.ServiceMetadata("edge.test", List.of(Protocol.HTTP_3), Edge.PORT, List.of(), null));
      for (int i = 0; i < 500 && !events.protocols.contains("h3"); i++) get("https://edge.test:" + server.getLocalPort() + path);
    }
    assertTrue(events.protocols.contains("h3"));
    assertTrue(String.join("", fulmar.recentRecords()).contains("\"why\":\"https-record\""));
  }

  @Test
  public void aDuplexCallMayBeSilentUntilItsRequestEnds() throws Exception {
    String url = serve(visit -> {
      Thread.sleep(600);
      visit.head(200, "Transfer-Encoding: chunked");
      Thread.sleep(600);
      visit.chunk("late\n");
      over.await();
    });
    for (String protocol : List.of("h2", "h3")) {
      if (protocol.equals("h3")) use(hinted());
      get(hello());
      AtomicReference<BufferedSink> up = new AtomicReference<>();
      Call call = client.newBuilder().readTimeout(Duration.ofMillis(300)).build()
          .newCall(to(url).post(streamed(Kind.DUPLEX, -1, sink -> {
            up.set(sink);
            sink.writeUtf8("hello").flush();
          })).build());
      try (Response response = call.execute()) {
        assertEquals(protocol, Events.name(response.protocol()));
        assertEquals("late", response.body().source().readUtf8Line());
        Wait.background(() -> {
          Thread.sleep(100);
          up.get().close();
          return null;
        });
        assertThrows(SocketTimeoutException.class, response.body().source()::readUtf8Line);
      }
    }
  }

  @Test
  public void aNameThatTcpMayHideIsNotShownOverHttp3() throws IOException {
    try (Relay relay = new Relay()) {
      use(new Fulmar.Builder().hint("edge.test", relay.port));
      answerWith(new Dns.Record.ServiceMetadata("edge.test", List.of(Protocol.HTTP_2), 443, List.of(), ByteString.encodeUtf8("config")));
      for (int i = 0; i < 20; i++) get(serve(relay.port, visit -> visit.reply(200, "")));
      assertEquals(0, relay.datagrams.get());
    }
    assertEquals(List.of("h2"), events.protocols.stream().distinct().toList());
    assertTrue(String.join("", fulmar.recentRecords()).contains("\"why\":\"ech\""));
  }

  private void answerWith(Dns.Record service) {
    change(client.newBuilder().dns(new Dns() {
      @Override public List<InetAddress> lookup(String host) { return List.of(Edge.LOOPBACK); }
      @Override public Dns.Call newCall(Dns.Request request) { return new Lookup(request, service); }
    }));
  }

  private static ServerSocket tlsServer() throws IOException {
    HandshakeCertificates own = new HandshakeCertificates.Builder().heldCertificate(Edge.LEAF).build();
    return own.sslContext().getServerSocketFactory().createServerSocket(0, 5, Edge.LOOPBACK);
  }

  private static final class Lookup implements Dns.Call {
    private final Dns.Request request;
    private final Dns.Record service;

    Lookup(Dns.Request request, Dns.Record service) {
      this.service = service;
      this.request = request;
    }

    @Override public Dns.Request getRequest() { return request; }
    @Override public void cancel() {}
    @Override public boolean isCanceled() { return false; }

    @Override
    public void enqueue(Dns.Callback callback) {
      callback.onRecords(this, true, List.of(new Dns.Record.IpAddress("edge.test", Edge.LOOPBACK), service));
    }
  }
}
