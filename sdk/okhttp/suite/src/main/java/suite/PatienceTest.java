package suite;

import static org.junit.Assert.assertEquals;
import static org.junit.Assert.assertThrows;
import static org.junit.Assert.assertTrue;

import dev.fulmar.Fulmar;
import java.io.IOException;
import java.io.InterruptedIOException;
import java.net.ConnectException;
import java.net.DatagramSocket;
import java.net.ServerSocket;
import java.net.SocketTimeoutException;
import java.time.Duration;
import java.util.ArrayList;
import java.util.Collections;
import java.util.List;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.CountDownLatch;
import java.util.concurrent.ExecutionException;
import java.util.concurrent.Future;
import java.util.concurrent.TimeUnit;
import okhttp3.Call;
import okhttp3.Callback;
import okhttp3.RequestBody;
import okhttp3.Response;
import okio.ByteString;
import org.junit.Test;
import suite.rig.Behaviour;
import suite.rig.Edge;
import suite.rig.Wait;

/** Timeouts, cancellation and failure to connect. */
public class PatienceTest extends Behaviour {
  private static final Duration SHORT = Duration.ofMillis(300);
  private final CountDownLatch arrived = new CountDownLatch(1);
  private final CountDownLatch hungUp = new CountDownLatch(1);

  @Test
  public void theReadTimeoutCoversTheHead() throws IOException {
    get(hello());
    change(client.newBuilder().readTimeout(SHORT));
    assertThrows(SocketTimeoutException.class, () -> get(silent()));
    assertEquals("callFailed", events.last());
  }

  @Test
  public void theReadTimeoutCoversTheBodyAndMayBeSetOnIt() throws IOException {
    try (Response response = send(to(stalling()))) {
      assertEquals(TimeUnit.SECONDS.toNanos(30), response.body().source().timeout().timeoutNanos());
      response.body().source().timeout().timeout(300, TimeUnit.MILLISECONDS);
      assertThrows(SocketTimeoutException.class, () -> response.body().string());
    }
  }

  @Test
  public void anInterceptorMaySetTheReadTimeout() throws IOException {
    get(hello());
    change(client.newBuilder().readTimeout(Duration.ZERO)
        .addInterceptor(chain -> chain.withReadTimeout(300, TimeUnit.MILLISECONDS).proceed(chain.request())));
    assertThrows(SocketTimeoutException.class, () -> get(silent()));
  }

  @Test
  public void theWriteTimeoutCoversAnUploadThatNobodyReads() throws IOException {
    get(hello());
    change(client.newBuilder().writeTimeout(SHORT));
    ByteString block = noise(1 << 16);
    RequestBody body = streamed(Kind.ONE_SHOT, -1, sink -> {
      for (int i = 0; i < 2048; i++) sink.write(block);
    });
    assertThrows(SocketTimeoutException.class, () -> send(to(serve(visit -> over.await())).post(body)));
  }

  @Test
  public void aServerThatNeverAnswersTimesOut() throws IOException {
    int port = Edge.freePort();
    try (ServerSocket tcp = new ServerSocket(port, 5, Edge.LOOPBACK);
        DatagramSocket udp = new DatagramSocket(port, Edge.LOOPBACK)) {
      hintInstead(port);
      change(client.newBuilder().connectTimeout(SHORT).readTimeout(SHORT));
      assertThrows(SocketTimeoutException.class, () -> get("https://edge.test:" + port));
    }
  }

  @Test
  public void aSlowLookupIsNoConnectTimeout() throws IOException {
    change(client.newBuilder().connectTimeout(Duration.ofSeconds(1)).dns(host -> {
      long until = System.currentTimeMillis() + 1300;
      Wait.until("it is late", () -> System.currentTimeMillis() > until);
      return DNS.lookup(host);
    }));
    assertEquals("hello", get(hello()));
  }

  @Test
  public void aClosedPortIsAConnectException() throws IOException {
    int port = Edge.freePort();
    hintInstead(port);
    assertThrows(ConnectException.class, () -> get("https://edge.test:" + port));
  }

  @Test
  public void theCallTimeoutCoversTheHead() {
    change(client.newBuilder().callTimeout(SHORT));
    assertEquals("timeout", assertThrows(InterruptedIOException.class, () -> get(silent())).getMessage());
  }

  @Test
  public void theCallTimeoutCoversTheBody() throws IOException {
    get(hello());
    change(client.newBuilder().callTimeout(Duration.ofMillis(1500)));
    try (Response response = send(to(stalling()))) {
      IOException e = assertThrows(IOException.class, () -> response.body().string());
      assertEquals(InterruptedIOException.class, e.getClass());
    }
    assertEquals("callFailed", events.last());
  }

  @Test
  public void aCallCanceledBeforeItStartsSendsNothing() {
    Call call = client.newCall(to(silent()).build());
    call.cancel();
    assertThrows(IOException.class, call::execute);
    assertEquals(List.of("callStart", "callFailed"), events.names);
  }

  @Test
  public void cancelEndsAWaitForTheHeadAndTellsTheServer() throws Exception {
    change(client.newBuilder().readTimeout(Duration.ZERO));
    Call call = client.newCall(to(silent()).build());
    Future<Response> result = Wait.background(call::execute);
    arrived.await();
    call.cancel();
    assertTrue(assertThrows(ExecutionException.class, result::get).getCause() instanceof IOException);
    hungUp.await();
  }

  @Test
  public void cancelAllEndsARead() throws Exception {
    change(client.newBuilder().readTimeout(Duration.ZERO));
    CompletableFuture<String> outcome = new CompletableFuture<>();
    client.newCall(to(stalling()).build()).enqueue(new Callback() {
      @Override public void onFailure(Call call, IOException e) { outcome.complete("no head"); }

      @Override
      public void onResponse(Call call, Response response) {
        Wait.background(() -> {
          client.dispatcher().cancelAll();
          return null;
        });
        try {
          outcome.complete(response.body().string());
        } catch (IOException e) {
          outcome.complete("cut");
        }
      }
    });
    assertEquals("cut", outcome.get());
    assertEquals("callFailed", events.last());
  }

  @Test
  public void closingABodyTellsTheServer() throws Exception {
    send(to(stalling())).close();
    hungUp.await();
    assertEquals("hello", get(hello()));
  }

  @Test
  public void anInterruptEndsAWait() throws Exception {
    change(client.newBuilder().readTimeout(Duration.ZERO));
    Thread caller = Thread.currentThread();
    Wait.background(() -> {
      arrived.await();
      caller.interrupt();
      return null;
    });
    assertThrows(InterruptedIOException.class, () -> get(silent()));
    assertTrue(Thread.interrupted());
  }

  @Test
  public void aFastScrollCancelsMostImagesAndGetsTheRest() throws Exception {
    ByteString image = noise(200_000);
    String url = serve(file(image));
    get(hello());
    List<Future<ByteString>> wanted = new ArrayList<>();
    for (int i = 0; i < 100; i++) {
      Call call = client.newCall(to(url).build());
      Future<ByteString> result = Wait.background(() -> call.execute().body().byteString().sha256());
      Thread.sleep(i % 3);
      if (i % 10 == 9) wanted.add(result);
      else call.cancel();
    }
    for (Future<ByteString> result : wanted) assertEquals(image.sha256(), result.get());
    // OkHttp 5.5 itself never reports the end of a call that is cancelled while its head is written, and yet answered.
    if (fulmar == null) return;
    Wait.until("every call has ended once", () -> {
      List<String> names = List.copyOf(events.names);
      return Collections.frequency(names, "callEnd") + Collections.frequency(names, "callFailed") == 101;
    });
  }

  private void hintInstead(int port) {
    if (fulmar == null) return;
    fulmar.close();
    use(new Fulmar.Builder().hint("edge.test", port));
  }

  private String silent() {
    return serve(visit -> {
      arrived.countDown();
      visit.awaitHangUp();
      hungUp.countDown();
    });
  }

  private String stalling() {
    return serve(visit -> {
      visit.head(200, "Content-Length: 8");
      visit.write("half");
      visit.awaitHangUp();
      hungUp.countDown();
    });
  }
}
