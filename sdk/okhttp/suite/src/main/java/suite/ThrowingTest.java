package suite;

import static org.junit.Assert.assertEquals;
import static org.junit.Assert.assertThrows;

import java.io.IOException;
import java.net.Proxy;
import java.net.ProxySelector;
import java.net.SocketAddress;
import java.net.URI;
import java.util.List;
import java.util.concurrent.CopyOnWriteArrayList;
import java.util.concurrent.atomic.AtomicInteger;
import okhttp3.HttpUrl;
import org.junit.After;
import org.junit.Before;
import org.junit.Test;
import suite.rig.Rig;
import suite.rig.Wait;

/** The app's code throws where Fulmar calls it. On Android, an exception that ends a thread ends the app. */
public class ThrowingTest extends Rig {
  private final List<Throwable> uncaught = new CopyOnWriteArrayList<>();
  private final AtomicInteger thrown = new AtomicInteger();

  @Before
  public void watch() {
    Thread.setDefaultUncaughtExceptionHandler((thread, e) -> uncaught.add(e));
  }

  @After
  public void nothingEscaped() throws InterruptedException {
    Wait.until("it has thrown", () -> thrown.get() > 0);
    Thread.sleep(200);
    Thread.setDefaultUncaughtExceptionHandler(null);
    assertEquals(List.of(), uncaught);
  }

  @Test
  public void aProxySelectorInAPreconnect() {
    use(hinted());
    change(client.newBuilder().proxySelector(selectorThatThrowsAfter(0)));
    fulmar.preconnect(client, HttpUrl.get(hello()));
  }

  @Test
  public void aProxySelectorThatOkHttpWouldNotHaveAsked() throws IOException {
    change(client.newBuilder().proxySelector(selectorThatThrowsAfter(1)));
    get(hello());
    use(hinted());
    assertEquals("hello", get(hello()));
  }

  @Test
  public void aDnsThrowsAtTheCaller() {
    use(hinted());
    change(client.newBuilder().dns(host -> {
      thrown.incrementAndGet();
      throw new SecurityException("no INTERNET permission");
    }));
    assertThrows(SecurityException.class, () -> get(hello()));
  }

  @Test
  public void aDnsThatThrowsAnError() {
    use(hinted());
    change(client.newBuilder().dns(host -> {
      thrown.incrementAndGet();
      throw new NoClassDefFoundError();
    }));
    assertThrows(NoClassDefFoundError.class, () -> get(hello()));
  }

  @Test
  public void aRecordListenerHearsOfLaterRequestsToo() throws IOException {
    use(hinted().recordListener(record -> {
      thrown.incrementAndGet();
      throw new AssertionError();
    }));
    get(hello());
    get(hello());
    Wait.until("both are heard of", () -> thrown.get() == 2);
  }

  private ProxySelector selectorThatThrowsAfter(int answers) {
    AtomicInteger asked = new AtomicInteger();
    return new ProxySelector() {
      @Override public void connectFailed(URI uri, SocketAddress address, IOException e) {}

      @Override
      public List<Proxy> select(URI uri) {
        if (asked.incrementAndGet() <= answers) return List.of(Proxy.NO_PROXY);
        thrown.incrementAndGet();
        throw new IllegalArgumentException("port out of range:-1");
      }
    };
  }
}
