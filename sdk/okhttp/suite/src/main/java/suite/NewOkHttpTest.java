package suite;

import static org.junit.Assert.assertThrows;
import static org.junit.Assert.assertTrue;

import dev.fulmar.Fulmar;
import java.io.IOException;
import java.net.InetAddress;
import java.net.ServerSocket;
import java.util.List;
import javax.net.ssl.SSLPeerUnverifiedException;
import okhttp3.Dns;
import okhttp3.Protocol;
import okhttp3.tls.HandshakeCertificates;
import org.junit.Test;
import suite.rig.Edge;
import suite.rig.Origin;
import suite.rig.Rig;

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
      change(client.newBuilder().dns(new Dns() {
        @Override public List<InetAddress> lookup(String host) { return List.of(Edge.LOOPBACK); }
        @Override public Dns.Call newCall(Dns.Request request) { return new Lookup(request); }
      }));
      for (int i = 0; i < 500 && !events.protocols.contains("h3"); i++) get("https://edge.test:" + server.getLocalPort() + path);
    }
    assertTrue(events.protocols.contains("h3"));
    assertTrue(String.join("", fulmar.recentRecords()).contains("\"why\":\"https-record\""));
  }

  private static ServerSocket tlsServer() throws IOException {
    HandshakeCertificates own = new HandshakeCertificates.Builder().heldCertificate(Edge.LEAF).build();
    return own.sslContext().getServerSocketFactory().createServerSocket(0, 5, Edge.LOOPBACK);
  }

  private static final class Lookup implements Dns.Call {
    private final Dns.Request request;

    Lookup(Dns.Request request) {
      this.request = request;
    }

    @Override public Dns.Request getRequest() { return request; }
    @Override public void cancel() {}
    @Override public boolean isCanceled() { return false; }

    @Override
    public void enqueue(Dns.Callback callback) {
      callback.onRecords(this, true, List.of(
          new Dns.Record.IpAddress("edge.test", Edge.LOOPBACK),
          new Dns.Record.ServiceMetadata("edge.test", List.of(Protocol.HTTP_3), Edge.PORT, List.of(), null)));
    }
  }
}
