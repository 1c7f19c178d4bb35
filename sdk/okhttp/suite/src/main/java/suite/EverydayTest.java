package suite;

import static org.junit.Assert.assertEquals;
import static org.junit.Assert.assertThrows;
import static org.junit.Assert.assertTrue;

import dev.fulmar.Fulmar;
import java.io.FilterOutputStream;
import java.io.IOException;
import java.io.OutputStream;
import java.net.InetAddress;
import java.net.Socket;
import java.net.SocketTimeoutException;
import java.time.Duration;
import java.util.ArrayList;
import java.util.List;
import java.util.concurrent.CountDownLatch;
import java.util.concurrent.Future;
import java.util.concurrent.atomic.AtomicLong;
import javax.net.SocketFactory;
import okhttp3.RequestBody;
import okhttp3.Response;
import okio.Buffer;
import okio.ByteString;
import org.junit.Test;
import suite.rig.Edge;
import suite.rig.Relay;
import suite.rig.Rig;
import suite.rig.Server;
import suite.rig.Wait;

/** What an app does over many calls, and on slow links. */
public class EverydayTest extends Rig {
  @Test
  public void fiftyPausedDownloadsHoldUpNoOtherCallAndGoOnLater() throws IOException {
    use(hinted());
    ByteString video = noise(4_000_000);
    String url = serve(visit -> {
      visit.head(200, "Content-Length: " + video.size(), "ETag: \"v1\"");
      visit.write(video);
    });
    List<Response> paused = new ArrayList<>();
    for (int i = 0; i < 50; i++) {
      paused.add(send(to(url)));
      paused.get(i).body().source().skip(100_000);
    }
    assertEquals("POST 1", text(to(echo()).post(body("1"))));
    assertEquals(video.substring(100_000).sha256(), paused.get(49).body().source().readByteString().sha256());
    paused.forEach(Response::close);
  }

  @Test
  public void aSlowUploadShowsItsProgressAndOutlastsTheReadTimeout() throws IOException {
    try (Relay relay = new Relay()) {
      use(new Fulmar.Builder().hint("edge.test", relay.port));
      AtomicLong arrived = new AtomicLong();
      String url = serve(relay.port, visit -> {
        for (Buffer part; (part = visit.readPart()) != null; ) arrived.addAndGet(part.size());
        visit.reply(200, "");
      });
      relay.udpUpMillis = 25;
      get(url);
      change(client.newBuilder().readTimeout(Duration.ofSeconds(1)));
      AtomicLong arrivedWhenWritten = new AtomicLong();
      RequestBody body = streamed(Kind.REPEATABLE, 300_000, sink -> {
        sink.write(noise(300_000)).flush();
        arrivedWhenWritten.set(arrived.get());
      });
      text(to(url).post(body));
      assertEquals(300_000, arrived.get());
      assertTrue("" + arrivedWhenWritten, arrivedWhenWritten.get() > 100_000);
      assertEquals("h3", events.protocols.get(1));
      assertThrows(SocketTimeoutException.class, () -> text(to(serve(relay.port, visit -> over.await())).post(body("1"))));
    }
  }

  @Test
  public void aPostAfterTheServerRestartsDoesAsRetryOnConnectionFailureSays() throws Exception {
    RequestBody streamed = streamed(Kind.REPEATABLE, -1, sink -> sink.writeUtf8("pay"));
    assertEquals("1 pay", postAfterRestart(true, body("pay")));
    assertEquals("1 pay", postAfterRestart(true, streamed));
    assertThrows(IOException.class, () -> postAfterRestart(false, body("pay")));
  }

  private String postAfterRestart(boolean retry, RequestBody body) throws Exception {
    try (Server server = new Server(Server.Kind.EDGE, Edge.LEAF, Edge.ORIGIN);
        Fulmar own = new Fulmar.Builder().hint("edge.test", server.port).build()) {
      change(plain().retryOnConnectionFailure(retry).eventListener(events).addInterceptor(own.interceptor()));
      get(serve(server.port, visit -> visit.reply(200, "")));
      assertEquals("h3", events.protocols.get(events.protocols.size() - 1));
      server.restart();
      AtomicLong visits = new AtomicLong();
      return text(to(serve(server.port, visit -> visit.reply(200, visits.incrementAndGet() + " " + visit.body().readUtf8()))).post(body));
    }
  }

  @Test
  public void aCallThatLeavesHttp3AvoidsAPooledConnectionWhoseAddressHasGone() throws IOException {
    try (Relay relay = new Relay()) {
      Mover sockets = new Mover();
      change(client.newBuilder().socketFactory(sockets));
      String url = serve(relay.port, visit -> visit.reply(200, "hello"));
      get(url);
      use(new Fulmar.Builder().hint("edge.test", relay.port).allowSocketFactory(sockets));
      for (int i = 0; i < 500 && !events.protocols.contains("h3"); i++) get(url);
      sockets.moves++;
      relay.udpAllowance.set(0);
      assertEquals("hello", get(url));
    }
  }

  /** After a move, its older sockets have an address that no interface has, and what they write is lost. */
  private static final class Mover extends SocketFactory {
    volatile int moves;

    @Override
    public Socket createSocket() throws IOException {
      int made = moves;
      InetAddress gone = InetAddress.getByAddress(new byte[] {(byte) 203, 0, 113, 1});
      return new Socket() {
        @Override public InetAddress getLocalAddress() { return made == moves ? super.getLocalAddress() : gone; }

        @Override
        public OutputStream getOutputStream() throws IOException {
          return new FilterOutputStream(super.getOutputStream()) {
            @Override public void write(byte[] bytes, int from, int count) throws IOException { if (made == moves) out.write(bytes, from, count); }
          };
        }
      };
    }

    @Override public Socket createSocket(String host, int port) { throw new AssertionError(); }
    @Override public Socket createSocket(String host, int port, InetAddress from, int fromPort) { throw new AssertionError(); }
    @Override public Socket createSocket(InetAddress host, int port) { throw new AssertionError(); }
    @Override public Socket createSocket(InetAddress host, int port, InetAddress from, int fromPort) { throw new AssertionError(); }
  }

  @Test
  public void aSlowCertificateCheckHoldsUpNoOtherTransfer() throws Exception {
    use(hinted());
    CountDownLatch checking = new CountDownLatch(1);
    CountDownLatch otherIsDone = new CountDownLatch(1);
    change(client.newBuilder().hostnameVerifier((host, session) -> {
      if (host.equals("other.test")) {
        checking.countDown();
        Wait.until("the other call is done", () -> otherIsDone.getCount() == 0);
      }
      return true;
    }));
    get(hello());
    Future<String> slow = Wait.background(() -> get(hello().replace("edge.test", "other.test")));
    checking.await();
    assertEquals("hello", text(to(serve(visit -> visit.reply(200, visit.body()))).post(body("hello"))));
    assertEquals(List.of("h3", "h3"), events.protocols);
    otherIsDone.countDown();
    assertEquals("hello", slow.get());
  }
}
