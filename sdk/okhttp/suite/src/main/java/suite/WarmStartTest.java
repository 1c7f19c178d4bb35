package suite;

import static org.junit.Assert.assertEquals;
import static org.junit.Assert.assertFalse;
import static org.junit.Assert.assertThrows;
import static org.junit.Assert.assertTrue;

import dev.fulmar.Fulmar;
import java.io.File;
import java.io.IOException;
import java.net.InetSocketAddress;
import java.net.Proxy;
import java.net.ProxySelector;
import java.net.SocketAddress;
import java.net.URI;
import java.net.UnknownHostException;
import java.nio.file.Files;
import java.util.List;
import java.util.concurrent.CountDownLatch;
import java.util.concurrent.atomic.AtomicInteger;
import javax.net.ssl.SSLException;
import okhttp3.CertificatePinner;
import okhttp3.OkHttpClient;
import okhttp3.tls.HandshakeCertificates;
import okhttp3.tls.HeldCertificate;
import org.junit.After;
import org.junit.Before;
import org.junit.Test;
import suite.rig.Edge;
import suite.rig.Relay;
import suite.rig.Rig;
import suite.rig.Wait;

/** Each test is a second launch, and the first left it one origin. */
public class WarmStartTest extends Rig {
  private final AtomicInteger visits = new AtomicInteger();
  private Relay relay;
  private String url;
  private File stored;
  private File keys;
  private File qlogs;

  @Before
  public void firstLaunch() throws IOException {
    relay = new Relay();
    url = serve(relay.port, visit -> visit.reply(200, "visit " + visits.incrementAndGet()));
    stored = new File(folder.getRoot(), "launch.json");
    keys = new File(folder.getRoot(), "keys");
    qlogs = new File(folder.getRoot(), "qlogs");
    launch(settings(), client.newBuilder());
    for (int i = 0; i < 5000 && !stored.exists(); i++) get(url);
    fulmar.close();
    client.connectionPool().evictAll();
    events.protocols.clear();
    visits.set(0);
  }

  @After
  public void closeRelay() throws IOException {
    relay.close();
  }

  private Fulmar.Builder settings() {
    return new Fulmar.Builder().hint("edge.test", relay.port).stateDirectory(folder.getRoot());
  }

  private void launch(Fulmar.Builder settings, OkHttpClient.Builder builder) {
    builder.interceptors().clear();
    change(builder);
    use(settings);
    fulmar.warmStart(client);
  }

  /** Returns once the server has answered a handshake that no call asked for. */
  private void launchAndConnect(OkHttpClient.Builder builder) {
    launch(settings().keyLog(keys).qlogDirectory(qlogs), builder);
    Wait.until("the handshake has its keys", () -> keys.length() > 0);
  }

  @Test
  public void theHandshakeDoesNotWaitForTheLookupAndTheFirstCallUsesIt() throws Exception {
    CountDownLatch answer = new CountDownLatch(1);
    launchAndConnect(
        client.newBuilder().dns(host -> {
          Wait.until("the test lets it answer", () -> answer.getCount() == 0);
          return DNS.lookup(host);
        }));
    answer.countDown();
    while (!events.protocols.contains("h3")) get(url);
    File[] files = qlogs.listFiles();
    assertEquals(1, files.length);
    assertTrue(new String(Files.readAllBytes(files[0].toPath())).contains("\"stream_id\":0,"));
  }

  @Test
  public void noCallGoesWhereTheClientsDnsDoesNotLead() {
    launchAndConnect(
        client.newBuilder().dns(host -> {
          Wait.until("the handshake has its keys", () -> keys.length() > 0);
          throw new UnknownHostException("blocked");
        }));
    assertThrows(UnknownHostException.class, () -> get(url));
    assertEquals(0, visits.get());
  }

  @Test
  public void noCallGoesToAServerThatTheClientDoesNotTrustOrPin() throws IOException {
    byte[] file = Files.readAllBytes(stored.toPath());
    HeldCertificate stranger = new HeldCertificate.Builder().certificateAuthority(0).build();
    HandshakeCertificates trust = new HandshakeCertificates.Builder().addTrustedCertificate(stranger.certificate()).build();
    CertificatePinner pins = new CertificatePinner.Builder().add("edge.test", CertificatePinner.pin(stranger.certificate())).build();
    for (OkHttpClient.Builder strict :
        List.of(client.newBuilder().sslSocketFactory(trust.sslSocketFactory(), trust.trustManager()), client.newBuilder().certificatePinner(pins))) {
      Files.write(stored.toPath(), file);
      keys.delete();
      launchAndConnect(strict);
      assertThrows(SSLException.class, () -> get(url));
      fulmar.close();
    }
    assertEquals(0, visits.get());
  }

  @Test
  public void aClientThatSharesNoTrustSharesNoWarmConnection() {
    launchAndConnect(client.newBuilder());
    change(client.newBuilder().hostnameVerifier((host, session) -> false));
    assertThrows(SSLException.class, () -> get(url));
    assertEquals(0, visits.get());
  }

  @Test
  public void nothingIsSentPastAProxy() throws Exception {
    CountDownLatch asked = new CountDownLatch(1);
    ProxySelector selector =
        new ProxySelector() {
          @Override
          public List<Proxy> select(URI uri) {
            if (uri.getPort() != relay.port) return List.of(Proxy.NO_PROXY);
            asked.countDown();
            return List.of(new Proxy(Proxy.Type.HTTP, new InetSocketAddress(Edge.LOOPBACK, relay.port)));
          }

          @Override
          public void connectFailed(URI uri, SocketAddress address, IOException e) {}
        };
    launch(settings().qlogDirectory(qlogs), client.newBuilder().proxySelector(selector));
    asked.await();
    // A warm handshake would have begun before the one that this call leads to.
    while (!events.protocols.contains("h3")) get(hello());
    assertEquals(1, qlogs.list().length);
  }

  @Test
  public void aLogoutForgetsItWhetherOrNotTheLibraryIsInUse() throws IOException {
    byte[] file = Files.readAllBytes(stored.toPath());
    for (boolean enabled : new boolean[] {false, true}) {
      Files.write(stored.toPath(), file);
      try (Fulmar next = settings().enabled(enabled).build()) {
        if (enabled) Wait.until("it is active", next::isActive);
        next.evictConnections();
        assertFalse(stored.exists());
      }
    }
  }
}
