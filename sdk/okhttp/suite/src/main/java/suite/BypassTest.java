package suite;

import static org.junit.Assert.assertEquals;
import static org.junit.Assert.assertNull;
import static org.junit.Assert.assertThrows;

import dev.fulmar.Bypass;
import dev.fulmar.Delivery;
import dev.fulmar.Fulmar;
import java.io.IOException;
import java.net.InetAddress;
import java.net.InetSocketAddress;
import java.net.Proxy;
import java.net.Socket;
import java.util.List;
import java.util.concurrent.CopyOnWriteArrayList;
import javax.net.SocketFactory;
import org.junit.Test;
import suite.rig.Edge;
import suite.rig.Rig;

/** An app can see why a call was left to OkHttp. */
public class BypassTest extends Rig {
  private final List<Bypass> heard = new CopyOnWriteArrayList<>();

  @Test
  public void aSocketFactoryIsAReasonUnlessTheAppAllowsIt() throws IOException {
    SocketFactory allowed = new Tagger();
    use(listening().allowSocketFactory(allowed));
    for (SocketFactory factory : List.of(new Tagger(), allowed, SocketFactory.getDefault())) {
      change(client.newBuilder().socketFactory(factory));
      get(hello());
    }
    assertEquals(List.of("h2", "h3", "h3"), events.protocols);
    assertEquals(List.of(Bypass.SOCKET_FACTORY), heard);
  }

  @Test
  public void theRequestOrItsClientMayBeTheReason() throws IOException {
    use(listening());
    text(to(hello()).tag(Delivery.class, Delivery.TCP_ONLY));
    assertEquals(List.of("h2"), events.protocols);
    get("http://edge.test:" + Edge.ORIGIN.port());
    send(to(hello()).header("Connection", "Upgrade")).close();
    plain().addNetworkInterceptor(fulmar.interceptor()).build().newCall(to(hello()).build()).execute().close();
    change(client.newBuilder().proxy(new Proxy(Proxy.Type.HTTP, new InetSocketAddress(Edge.LOOPBACK, Edge.ORIGIN.port()))));
    assertThrows(IOException.class, () -> get(hello()));
    assertEquals(List.of(Bypass.TCP_ONLY, Bypass.CLEARTEXT, Bypass.UNSUPPORTED, Bypass.NETWORK_INTERCEPTOR, Bypass.PROXY), heard);
    assertNull(fulmar.whyOff());
  }

  @Test
  public void theInstanceMayBeTheReason() throws IOException {
    use(listening().enabled(false).initialPolicy("{"));
    for (Runnable next : List.<Runnable>of(() -> {}, () -> fulmar.setEnabled(true), fulmar::close)) {
      next.run();
      get(hello());
      assertEquals(heard.get(heard.size() - 1), fulmar.whyOff());
    }
    assertEquals(List.of(Bypass.DISABLED, Bypass.NOT_STARTED, Bypass.CLOSED), heard);
  }

  private Fulmar.Builder listening() {
    return hinted().bypassListener((call, why) -> heard.add(why));
  }

  /** OkHttp asks only for unconnected sockets. */
  private static final class Tagger extends SocketFactory {
    @Override public Socket createSocket() { return new Socket(); }
    @Override public Socket createSocket(String host, int port) { throw new AssertionError(); }
    @Override public Socket createSocket(String host, int port, InetAddress from, int fromPort) { throw new AssertionError(); }
    @Override public Socket createSocket(InetAddress host, int port) { throw new AssertionError(); }
    @Override public Socket createSocket(InetAddress host, int port, InetAddress from, int fromPort) { throw new AssertionError(); }
  }
}
