package suite;

import static org.junit.Assert.assertEquals;
import static org.junit.Assert.assertNull;
import static org.junit.Assert.assertThrows;
import static org.junit.Assert.assertTrue;

import java.io.IOException;
import java.util.ArrayList;
import java.util.List;
import java.util.concurrent.CountDownLatch;
import java.util.concurrent.Future;
import java.util.concurrent.Semaphore;
import okhttp3.RequestBody;
import okhttp3.Response;
import okio.Buffer;
import okio.BufferedSink;
import okio.ByteString;
import okio.GzipSink;
import okio.Okio;
import org.junit.Test;
import suite.rig.Behaviour;
import suite.rig.Wait;

/** What reaches the app. */
public class ResponseTest extends Behaviour {
  @Test
  public void aResponseHasItsStatusHeadersTypeLengthAndTimes() throws IOException {
    long before = System.currentTimeMillis();
    String url = serve(visit -> visit.reply(201, "é", "Content-Type: text/plain; charset=utf-8", "X-A: 1", "X-A: né"));
    try (Response response = send(to(url))) {
      assertEquals(201, response.code());
      assertEquals("", response.message());
      assertEquals(List.of("1", "né"), response.headers("x-a"));
      assertEquals("plain", response.body().contentType().subtype());
      assertEquals(2, response.body().contentLength());
      assertEquals("é", response.body().string());
      assertTrue(before <= response.sentRequestAtMillis());
      assertTrue(response.sentRequestAtMillis() <= response.receivedResponseAtMillis());
    }
    assertEquals(List.of(protocol), events.protocols);
  }

  @Test
  public void anErrorStatusIsAResponse() throws IOException {
    for (int status : new int[] {400, 404, 429, 500}) {
      try (Response response = send(to(serve(visit -> visit.reply(status, "why"))))) {
        assertEquals(status + " why", response.code() + " " + response.body().string());
      }
    }
  }

  @Test
  public void bodiesOfEverySizeArriveWhole() throws IOException {
    for (int size : new int[] {0, 1, 8191, 8192, 8193, 131_072, 3_000_000}) {
      try (Response response = send(to(serve(file(noise(size)))))) {
        assertEquals(noise(size), response.body().byteString());
      }
    }
  }

  @Test
  public void gzipIsDecodedAndLeavesNoStaleLength() throws IOException {
    try (Response response = send(to(zipped()))) {
      assertNull(response.header("Content-Length"));
      assertEquals(-1, response.body().contentLength());
      assertEquals("text ".repeat(9000), response.body().string());
    }
  }

  @Test
  public void gzipThatTheAppAskedForIsLeftAlone() throws IOException {
    try (Response response = send(to(zipped()).header("Accept-Encoding", "gzip"))) {
      assertEquals("gzip", response.header("Content-Encoding"));
      assertTrue(response.body().byteString().hex().startsWith("1f8b"));
    }
  }

  @Test
  public void headHasALengthAndNoBody() throws IOException {
    try (Response response = send(to(serve(visit -> visit.head(200, "Content-Length: 4000"))).head())) {
      assertEquals("4000", response.header("Content-Length"));
      assertEquals(0, response.body().bytes().length);
    }
  }

  @Test
  public void noContentAndNotModifiedHaveNoBody() throws IOException {
    assertEquals("", get(serve(visit -> visit.head(204))));
    try (Response response = send(to(serve(visit -> visit.head(304, "Content-Length: 4000"))))) {
      assertEquals(304, response.code());
      assertTrue(response.body().source().exhausted());
    }
  }

  @Test
  public void earlyHintsAreSkipped() throws IOException {
    assertEquals("late", get(serve(visit -> {
      visit.head(103, "Link: </a.css>; rel=preload");
      visit.reply(200, "late");
    })));
  }

  @Test
  public void anEventStreamIsReadAsItIsWritten() throws IOException {
    Semaphore read = new Semaphore(0);
    String url = serve(visit -> {
      visit.head(200, "Content-Type: text/event-stream", "Transfer-Encoding: chunked");
      for (int i = 0; i < 3; i++) {
        visit.chunk("data: " + i + "\n");
        read.acquire();
      }
      visit.chunk("");
    });
    try (Response response = send(to(url))) {
      assertEquals(-1, response.body().contentLength());
      for (int i = 0; i < 3; i++) {
        assertEquals("data: " + i, response.body().source().readUtf8Line());
        read.release();
      }
      assertTrue(response.body().source().exhausted());
    }
  }

  @Test
  public void trailersFollowTheBody() throws IOException {
    String url = serve(visit -> {
      visit.head(200, "Transfer-Encoding: chunked", "Trailer: grpc-status");
      visit.chunk("body");
      visit.write("0\r\ngrpc-status: 7\r\n\r\n");
    });
    try (Response response = send(to(url).header("TE", "trailers"))) {
      assertEquals("body", response.body().source().readUtf8());
      assertEquals("7", response.trailers().get("grpc-status"));
    }
  }

  @Test
  public void peekingLeavesTheBodyToBeRead() throws IOException {
    try (Response response = send(to(hello()))) {
      assertEquals("he", response.peekBody(2).string());
      assertEquals("hello", response.body().string());
    }
  }

  @Test
  public void aClosedBodyCannotBeRead() throws IOException {
    Response response = send(to(hello()));
    response.close();
    assertThrows(IllegalStateException.class, () -> response.body().source().readByte());
  }

  @Test
  public void aBodyThatFailsHalfWayThrowsAndTheLastEventIsTheFailure() throws IOException {
    CountDownLatch begun = new CountDownLatch(1);
    String url = serve(visit -> {
      visit.head(200, "Content-Length: 8");
      visit.write("half");
      begun.await();
      throw new IOException("cut");
    });
    try (Response response = send(to(url))) {
      assertEquals("half", response.body().source().readUtf8(4));
      begun.countDown();
      assertThrows(IOException.class, () -> response.body().source().readByte());
    }
    List<String> last = events.names.subList(events.names.size() - 3, events.names.size());
    assertEquals(List.of("responseFailed", "connectionReleased", "callFailed"), last);
  }

  @Test
  public void aPlayerSeeksByRangeAndAbandonsEachRead() throws IOException {
    ByteString video = noise(4_000_000);
    String url = serve(file(video));
    for (int at : new int[] {0, 3_000_000, 1_000_001, 3_950_000, 17}) {
      try (Response response = send(to(url).header("Range", "bytes=" + at + "-"))) {
        assertEquals(206, response.code());
        assertEquals(video.substring(at, at + 50_000), response.body().source().readByteString(50_000));
      }
    }
  }

  @Test
  public void aPausedReaderHoldsUpNoOtherCall() throws IOException {
    ByteString video = noise(6_000_000);
    try (Response paused = send(to(serve(file(video))))) {
      assertEquals("hello", get(hello()));
      assertEquals(video.sha256(), paused.body().byteString().sha256());
    }
  }

  @Test
  public void smallBodiesThatAreNeverClosedHoldUpNothing() throws IOException {
    String url = hello();
    List<Response> kept = new ArrayList<>();
    for (int i = 0; i < 450; i++) kept.add(send(to(url)));
    assertEquals("hello", kept.get(0).body().string());
    kept.forEach(Response::close);
  }

  @Test
  public void manyCallsAtOnceEachGetTheirOwnAnswer() throws Exception {
    String url = echo();
    List<Future<String>> answers = new ArrayList<>();
    for (int i = 0; i < 60; i++) {
      RequestBody body = body("" + i);
      answers.add(Wait.background(() -> text(to(url).post(body))));
    }
    for (int i = 0; i < 60; i++) assertEquals("POST " + i, answers.get(i).get());
  }

  private static String zipped() {
    return serve(visit -> {
      Buffer zipped = new Buffer();
      try (BufferedSink sink = Okio.buffer(new GzipSink(zipped))) {
        sink.writeUtf8("text ".repeat(9000));
      }
      visit.reply(200, zipped, "Content-Encoding: gzip");
    });
  }
}
