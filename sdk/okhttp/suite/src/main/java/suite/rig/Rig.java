package suite.rig;

import dev.fulmar.Fulmar;
import java.io.IOException;
import java.time.Duration;
import java.util.List;
import java.util.Random;
import java.util.concurrent.CountDownLatch;
import java.util.concurrent.TimeUnit;
import javax.net.ssl.HostnameVerifier;
import javax.net.ssl.SSLSession;
import okhttp3.Dns;
import okhttp3.MediaType;
import okhttp3.OkHttpClient;
import okhttp3.Request;
import okhttp3.RequestBody;
import okhttp3.Response;
import okhttp3.tls.HandshakeCertificates;
import okio.Buffer;
import okio.BufferedSink;
import okio.ByteString;
import org.junit.After;
import org.junit.Rule;
import org.junit.rules.TemporaryFolder;
import org.junit.rules.Timeout;

/** What every test has: the edge, a client that trusts it, and a Fulmar of its own. */
public abstract class Rig {
  public static final HandshakeCertificates TRUST =
      new HandshakeCertificates.Builder().addTrustedCertificate(Edge.ROOT.certificate()).build();
  public static final Dns DNS = host -> List.of(Edge.LOOPBACK);
  private static final List<String> HINTED = List.of("edge.test", "other.test", "127.0.0.1");
  private static final HostnameVerifier NAMES = new OkHttpClient().hostnameVerifier();

  @Rule public final Timeout limit = Timeout.seconds(300);
  @Rule public final TemporaryFolder folder = new TemporaryFolder();
  protected final Events events = new Events();
  /** Opens when the test ends, for handlers that stall until then. */
  protected final CountDownLatch over = new CountDownLatch(1);
  protected OkHttpClient client = plain().hostnameVerifier(this::verifyLate).eventListener(events).build();
  protected Fulmar fulmar;

  public static OkHttpClient.Builder plain() {
    return new OkHttpClient.Builder()
        .sslSocketFactory(TRUST.sslSocketFactory(), TRUST.trustManager())
        .dns(DNS)
        .connectTimeout(Duration.ofSeconds(30))
        .readTimeout(Duration.ofSeconds(30))
        .writeTimeout(Duration.ofSeconds(30));
  }

  protected static Fulmar.Builder hinted() {
    Fulmar.Builder builder = new Fulmar.Builder();
    for (String host : HINTED) builder.hint(host, Edge.PORT);
    return builder;
  }

  /**
   * Holds up the TCP connection that races HTTP/3 to a hinted origin. On a busy machine a handshake can outlast its head start,
   * and the call then rightly goes over TCP. Races are tested on a {@link Relay}'s port.
   */
  private boolean verifyLate(String host, SSLSession session) {
    if (!NAMES.verify(host, session)) return false;
    try {
      boolean racing = Thread.currentThread().getName().equals("Fulmar worker");
      if (racing && HINTED.contains(host) && session.getPeerPort() == Edge.PORT) over.await(5, TimeUnit.SECONDS);
    } catch (InterruptedException e) {
      Thread.currentThread().interrupt();
    }
    return true;
  }

  protected void use(Fulmar.Builder builder) {
    fulmar = builder.build();
    change(client.newBuilder().addInterceptor(fulmar.interceptor()));
  }

  protected void change(OkHttpClient.Builder builder) {
    client = builder.build();
  }

  @After
  public void tearDown() {
    over.countDown();
    if (fulmar != null) fulmar.close();
    client.connectionPool().evictAll();
    client.dispatcher().executorService().shutdown();
    Edge.ORIGIN.clear();
  }

  public static String serve(Origin.Handler handler) {
    return serve(Edge.PORT, handler);
  }

  public static String serve(int port, Origin.Handler handler) {
    return "https://edge.test:" + port + Edge.ORIGIN.add(handler);
  }

  public static String hello() {
    return serve(visit -> visit.reply(200, "hello"));
  }

  /** Answers with the method and the body. */
  protected static String echo() {
    return serve(visit -> visit.reply(200, visit.method + " " + visit.body().readUtf8()));
  }

  /** Serves ranges too, as a file server does. */
  protected static Origin.Handler file(ByteString content) {
    return visit -> {
      String range = visit.headers.get("Range");
      if (range == null) {
        visit.reply(200, new Buffer().write(content), "ETag: \"v1\"", "Accept-Ranges: bytes");
        return;
      }
      String[] ends = range.substring("bytes=".length()).split("-");
      int from = Integer.parseInt(ends[0]);
      int to = ends.length > 1 ? Integer.parseInt(ends[1]) : content.size() - 1;
      String span = "Content-Range: bytes " + from + "-" + to + "/" + content.size();
      visit.reply(206, new Buffer().write(content.substring(from, to + 1)), "ETag: \"v1\"", span);
    };
  }

  public static Request.Builder to(String url) {
    return new Request.Builder().url(url);
  }

  protected Response send(Request.Builder request) throws IOException {
    return client.newCall(request.build()).execute();
  }

  protected String text(Request.Builder request) throws IOException {
    try (Response response = send(request)) {
      return response.body().string();
    }
  }

  protected String get(String url) throws IOException {
    return text(to(url));
  }

  protected static ByteString noise(int size) {
    byte[] bytes = new byte[size];
    new Random(size).nextBytes(bytes);
    return ByteString.of(bytes);
  }

  protected static RequestBody body(String text) {
    return RequestBody.create(text, MediaType.get("text/plain"));
  }

  public interface Writer {
    void writeTo(BufferedSink sink) throws IOException;
  }

  public enum Kind { REPEATABLE, ONE_SHOT, DUPLEX }

  protected static RequestBody streamed(Kind kind, long length, Writer writer) {
    return new RequestBody() {
      @Override public MediaType contentType() { return null; }
      @Override public long contentLength() { return length; }
      @Override public boolean isOneShot() { return kind != Kind.REPEATABLE; }
      @Override public boolean isDuplex() { return kind == Kind.DUPLEX; }
      @Override public void writeTo(BufferedSink sink) throws IOException { writer.writeTo(sink); }
    };
  }
}
