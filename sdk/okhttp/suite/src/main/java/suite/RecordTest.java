package suite;

import static org.junit.Assert.assertEquals;
import static org.junit.Assert.assertThrows;
import static org.junit.Assert.assertTrue;

import java.io.IOException;
import java.io.InterruptedIOException;
import java.time.Duration;
import java.util.List;
import java.util.concurrent.BlockingQueue;
import java.util.concurrent.LinkedBlockingQueue;
import java.util.concurrent.atomic.AtomicReference;
import java.util.regex.Matcher;
import java.util.regex.Pattern;
import okhttp3.Call;
import okhttp3.Response;
import org.junit.Before;
import org.junit.Test;
import org.junit.runner.RunWith;
import org.junit.runners.Parameterized;
import suite.rig.Origin;
import suite.rig.Rig;

/** The arms of an experiment can be compared only if the same thing leaves the same record in each. */
@RunWith(Parameterized.class)
public class RecordTest extends Rig {
  @Parameterized.Parameter public String arm;
  private final BlockingQueue<String> records = new LinkedBlockingQueue<>();

  @Parameterized.Parameters(name = "{0}")
  public static List<String> arms() {
    return List.of("tcp", "http3");
  }

  @Before
  public void setUp() {
    use(hinted().initialPolicy("{\"version\": 1, \"default\": \"" + arm + "\"}").recordListener(records::add));
  }

  @Test
  public void aCallTimeoutIsAnErrorBeforeTheHeadAndAfterIt() throws Exception {
    get(hello());
    records.take();
    change(client.newBuilder().callTimeout(Duration.ofMillis(500)));
    for (Origin.Handler handler : List.<Origin.Handler>of(Origin.Visit::awaitHangUp, RecordTest::stall)) {
      assertThrows(InterruptedIOException.class, () -> get(serve(handler)));
      assertEquals("timeout", field(records.take(), "error"));
    }
  }

  @Test
  public void aCancelIsNoErrorBeforeTheHeadOrAfterIt() throws Exception {
    change(client.newBuilder().callTimeout(Duration.ofSeconds(60)));
    AtomicReference<Call> early = new AtomicReference<>();
    early.set(client.newCall(to(serve(visit -> {
      early.get().cancel();
      visit.awaitHangUp();
    })).build()));
    assertThrows(IOException.class, early.get()::execute);
    assertEquals("cancelled", field(records.take(), "error"));

    Call late = client.newCall(to(serve(RecordTest::stall)).build());
    try (Response response = late.execute()) {
      late.cancel();
      assertThrows(IOException.class, response.body()::string);
    }
    assertEquals("cancelled", field(records.take(), "error"));
  }

  @Test
  public void itHasTheBytesSentAndTheTimesOfANewConnection() throws Exception {
    change(client.newBuilder().dns(host -> {
      for (long end = System.nanoTime() + 50_000_000; System.nanoTime() < end; ) Thread.yield();
      return DNS.lookup(host);
    }));
    text(to(echo()).post(body("12345")));
    String first = records.take();
    assertEquals("5", field(first, "bytes_sent"));
    assertTrue(first, Double.parseDouble(field(first, "handshake_ms")) > 0);
    // TCP may win the race, and OkHttp's lookup is then part of its handshake.
    boolean raced = field(first, "why").equals("tcp-won-race");
    assertTrue(first, raced || Double.parseDouble(field(first, "dns_ms")) >= 50);

    text(to(echo()).post(streamed(Kind.ONE_SHOT, -1, sink -> sink.write(noise(100_000)))));
    String second = records.take();
    assertEquals("100000 null null", field(second, "bytes_sent") + " " + field(second, "dns_ms") + " " + field(second, "handshake_ms"));
  }

  private static void stall(Origin.Visit visit) throws IOException {
    visit.head(200, "Content-Length: 1");
    visit.awaitHangUp();
  }

  private static String field(String record, String name) {
    Matcher matcher = Pattern.compile("\"" + name + "\":\"?([^,\"}]*)").matcher(record);
    assertTrue(record, matcher.find());
    return matcher.group(1);
  }
}
