package suite;

import static org.junit.Assert.assertEquals;
import static org.junit.Assert.assertSame;
import static org.junit.Assert.assertThrows;
import static org.junit.Assert.assertTrue;

import java.io.File;
import java.io.IOException;
import java.net.ProtocolException;
import java.nio.file.Files;
import java.time.Duration;
import java.util.List;
import java.util.concurrent.CountDownLatch;
import java.util.concurrent.atomic.AtomicLong;
import java.util.concurrent.atomic.AtomicReference;
import okhttp3.FormBody;
import okhttp3.Headers;
import okhttp3.MultipartBody;
import okhttp3.RequestBody;
import okhttp3.Response;
import okio.Buffer;
import okio.BufferedSink;
import okio.BufferedSource;
import okio.ByteString;
import okio.Okio;
import org.junit.Test;
import suite.rig.Behaviour;

/** What reaches the server. */
public class RequestTest extends Behaviour {
  @Test
  public void everyMethodKeepsItsBody() throws IOException {
    String url = echo();
    for (String method : List.of("POST", "PUT", "PATCH", "DELETE", "PROPFIND")) {
      assertEquals(method + " é", text(to(url).method(method, body("é"))));
    }
    assertEquals("OPTIONS ", text(to(url).method("OPTIONS", null)));
  }

  @Test
  public void anEmptyPostSaysItsLength() throws IOException {
    assertEquals("0", text(to(header("Content-Length")).post(body(""))));
  }

  @Test
  public void thePathAndQueryArriveAsWrittenWithoutFragmentOrPassword() throws IOException {
    String url = serve(visit -> visit.reply(200, visit.target.substring(visit.target.indexOf('/', 1))));
    assertEquals("/a%20b/%C3%A9?q=[1]&r=a+b", get(url.replace("//", "//me:secret@") + "/a b/é?q=[1]&r=a+b#end"));
  }

  @Test
  public void repeatedHeadersKeepTheirOrder() throws IOException {
    String url = serve(visit -> visit.reply(200, String.join(",", visit.headers.values("X-Many"))));
    assertEquals("b,a", text(to(url).addHeader("X-Many", "b").addHeader("x-many", "a")));
  }

  @Test
  public void aHeaderMayHoldUtf8() throws IOException {
    Headers headers = new Headers.Builder().addUnsafeNonAscii("X-Name", "né 🐦").build();
    assertEquals("né 🐦", text(to(header("X-Name")).headers(headers)));
  }

  @Test
  public void aLongHeaderArrivesWhole() throws IOException {
    String token = "t".repeat(12_000);
    assertEquals(token, text(to(header("Authorization")).header("Authorization", token)));
  }

  @Test
  public void okHttpsOwnHeadersAreSent() throws IOException {
    assertTrue(get(header("User-Agent")).startsWith("okhttp/"));
    assertEquals("gzip", get(header("Accept-Encoding")));
  }

  @Test
  public void aHostHeaderNamesTheSite() throws IOException {
    String url = serve(visit -> visit.reply(200, visit.headers.toString()));
    assertTrue(text(to(url).header("Host", "other.test")).contains("other.test"));
  }

  @Test
  public void anAddressMayStandForTheHost() throws IOException {
    assertEquals("hello", get(hello().replace("edge.test", "127.0.0.1")));
  }

  @Test
  public void aFormIsEncoded() throws IOException {
    assertEquals("POST a=1%262", text(to(echo()).post(new FormBody.Builder().add("a", "1&2").build())));
  }

  @Test
  public void aMultipartUploadOfAFileArrivesWhole() throws IOException {
    File file = Files.write(folder.newFile().toPath(), noise(700_000).toByteArray()).toFile();
    RequestBody parts = new MultipartBody.Builder().addFormDataPart("f", "f", RequestBody.create(file, null)).build();
    Buffer expected = new Buffer();
    parts.writeTo(expected);
    String url = serve(visit -> visit.reply(200, visit.body().sha256().hex()));
    assertEquals(expected.sha256().hex(), text(to(url).post(parts)));
  }

  @Test
  public void anUploadOfUnknownLengthMayBeLargerThanTheHeap() throws IOException {
    ByteString block = noise(1 << 20);
    long blocks = (Runtime.getRuntime().maxMemory() >> 20) + 1;
    assertTrue("run the suite with a small heap", blocks < 300);
    RequestBody body = streamed(Kind.ONE_SHOT, -1, sink -> {
      for (int i = 0; i < blocks; i++) sink.write(block);
    });
    String url = serve(visit -> visit.reply(200, "" + visit.readBody(Okio.blackhole())));
    assertEquals("" + (blocks << 20), text(to(url).post(body)));
  }

  @Test
  public void uploadProgressWaitsForTheServer() throws Exception {
    int most = 64 << 20;
    AtomicLong progress = new AtomicLong();
    CountDownLatch stalled = new CountDownLatch(1);
    ByteString block = noise(1 << 16);
    RequestBody body = streamed(Kind.REPEATABLE, -1, sink -> {
      while (progress.get() < most && stalled.getCount() > 0) {
        sink.write(block);
        progress.addAndGet(block.size());
      }
    });
    String url = serve(visit -> {
      long before;
      do {
        before = progress.get();
        Thread.sleep(200);
      } while (progress.get() != before);
      stalled.countDown();
      visit.reply(200, "" + visit.readBody(Okio.blackhole()));
    });
    String received = text(to(url).put(body));
    assertEquals(progress.toString(), received);
    assertTrue(received, progress.get() < most / 2);
  }

  @Test
  public void aBodyThatThrowsFailsTheCallWithItsOwnException() {
    IOException own = new IOException("the disk failed");
    RequestBody body = streamed(Kind.ONE_SHOT, -1, sink -> {
      sink.writeUtf8("half").flush();
      throw own;
    });
    assertSame(own, assertThrows(IOException.class, () -> send(to(echo()).post(body))));
    assertEquals("callFailed", events.last());
  }

  @Test
  public void aBodyOfTheWrongLengthIsAProtocolError() {
    for (Kind kind : List.of(Kind.REPEATABLE, Kind.ONE_SHOT)) {
      for (long length : new long[] {2, 4}) {
        RequestBody body = streamed(kind, length, sink -> sink.writeUtf8("abc"));
        assertThrows(ProtocolException.class, () -> send(to(echo()).post(body)));
      }
    }
  }

  @Test
  public void aRefusalArrivesBeforeTheUploadEnds() throws IOException {
    ByteString block = noise(1 << 16);
    RequestBody body = streamed(Kind.ONE_SHOT, -1, sink -> {
      for (int i = 0; i < 1024; i++) sink.write(block);
    });
    try (Response response = send(to(serve(visit -> visit.reply(413, "too long"))).post(body))) {
      assertEquals(413, response.code());
    }
  }

  @Test
  public void aDuplexBodyIsAnsweredLineByLineAndOutlivesTheCallTimeout() throws Exception {
    String url = serve(visit -> {
      visit.head(200, "Transfer-Encoding: chunked");
      for (Buffer part; (part = visit.readPart()) != null; ) visit.chunk(part.readUtf8().toUpperCase());
      visit.chunk("");
    });
    get(hello());
    AtomicReference<BufferedSink> up = new AtomicReference<>();
    change(client.newBuilder().callTimeout(Duration.ofSeconds(2)));
    try (Response response = send(to(url).post(streamed(Kind.DUPLEX, -1, up::set)))) {
      BufferedSource down = response.body().source();
      up.get().writeUtf8("one\n").flush();
      assertEquals("ONE", down.readUtf8Line());
      Thread.sleep(2100);
      up.get().writeUtf8("two\n").flush();
      assertEquals("TWO", down.readUtf8Line());
      up.get().close();
      assertTrue(down.exhausted());
    }
    assertEquals("callEnd", events.last());
  }

  private static String header(String name) {
    return serve(visit -> visit.reply(200, String.valueOf(visit.headers.get(name))));
  }
}
