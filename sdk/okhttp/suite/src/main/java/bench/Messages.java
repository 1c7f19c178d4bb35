package bench;

import dev.fulmar.Fulmar;
import java.net.InetAddress;
import java.nio.file.Files;
import java.nio.file.Path;
import java.time.Duration;
import java.util.ArrayList;
import java.util.Arrays;
import java.util.List;
import java.util.concurrent.BlockingQueue;
import java.util.concurrent.CountDownLatch;
import java.util.concurrent.LinkedBlockingQueue;
import java.util.concurrent.TimeUnit;
import okhttp3.OkHttpClient;
import okhttp3.Request;
import okhttp3.Response;
import okhttp3.WebSocket;
import okhttp3.WebSocketListener;
import okhttp3.tls.Certificates;
import okhttp3.tls.HandshakeCertificates;
import okio.ByteString;
import suite.rig.Edge;
import suite.rig.Origin;
import suite.rig.Server;
import suite.rig.Wait;

/**
 * Times the answers to messages on a WebSocket to Caddy, directly and through a relay, each behind a link of its own.
 *
 * <p>Its arguments are the number of messages, the milliseconds between them, and the link's flags for {@code fulmar lab run}.
 */
public final class Messages {
  private static final String MESSAGE = "x".repeat(100);
  /** The origin's distance. It is spent in the server, so that it doesn't slow the direct way's recovery from a loss. */
  private static final int ANSWER_MILLIS = 10;

  public static void main(String[] arguments) throws Exception {
    try (Server caddy = new Server(Server.Kind.CADDY, Edge.LEAF, Edge.ORIGIN); Server relay = Server.relayTo(caddy.port)) {
      List<String> command = new ArrayList<>(List.of(System.getProperty("fulmar.binary", "fulmar"), "lab", "run"));
      command.addAll(List.of(arguments).subList(2, arguments.length));
      command.addAll(List.of("--forward", "" + caddy.port, "--forward", "" + relay.port, "--", "java", "-XX:TieredStopAtLevel=1", "-cp",
          System.getProperty("java.class.path"), Client.class.getName(), arguments[0], arguments[1],
          "https://localhost:" + caddy.port + Edge.ORIGIN.add(Messages::answer), Server.temporary(Edge.ROOT.certificatePem()).toString()));
      Process direct = new ProcessBuilder(command).inheritIO().start();
      command.add("https://other.test:" + relay.port);
      int status = new ProcessBuilder(command).inheritIO().start().waitFor();
      System.exit(status | direct.waitFor());
    }
  }

  private static void answer(Origin.Visit visit) throws Exception {
    String key = visit.headers.get("Sec-WebSocket-Key") + "258EAFA5-E914-47DA-95CA-C5AB0DC85B11";
    visit.head(101, "Connection: Upgrade", "Upgrade: websocket", "Sec-WebSocket-Accept: " + ByteString.encodeUtf8(key).sha1().base64());
    ByteString frame = new okio.Buffer().writeByte(0x81).writeByte(MESSAGE.length()).writeUtf8(MESSAGE).readByteString();
    while (true) {
      // A client's frame also has a mask of four bytes.
      visit.skip(frame.size() + 4);
      Wait.background(() -> {
        Thread.sleep(ANSWER_MILLIS);
        synchronized (visit) {
          visit.write(frame);
        }
        return null;
      });
    }
  }

  /** Its arguments are the number, the interval, the URL, the root certificate, and perhaps a relay. */
  public static final class Client extends WebSocketListener {
    private final CountDownLatch opened = new CountDownLatch(1);
    private final BlockingQueue<Long> answers = new LinkedBlockingQueue<>();

    public static void main(String[] arguments) throws Exception {
      InetAddress server = InetAddress.getByName(System.getenv("FULMAR_LAB_HOST"));
      HandshakeCertificates trust = new HandshakeCertificates.Builder()
          .addTrustedCertificate(Certificates.decodeCertificatePem(Files.readString(Path.of(arguments[3])))).build();
      OkHttpClient.Builder builder = new OkHttpClient.Builder().sslSocketFactory(trust.sslSocketFactory(), trust.trustManager())
          .dns(host -> List.of(server)).connectTimeout(Duration.ZERO).readTimeout(Duration.ZERO);
      boolean relayed = arguments.length > 4;
      if (relayed) builder.addInterceptor(new Fulmar.Builder().relay(arguments[4], "*").build().interceptor());
      Client client = new Client();
      WebSocket socket = builder.build().newWebSocket(new Request.Builder().url(arguments[2]).build(), client);
      long[] times = client.time(socket, Integer.parseInt(arguments[0]), Integer.parseInt(arguments[1]));
      System.out.printf("%s: median %d ms, 90th percentile %d, 99th %d, longest %d%n", relayed ? "Relay" : "Direct",
          times[times.length / 2], times[times.length * 9 / 10], times[times.length * 99 / 100], times[times.length - 1]);
      System.exit(0);
    }

    /** Milliseconds, in rising order. */
    private long[] time(WebSocket socket, int count, int interval) throws Exception {
      opened.await();
      long[] times = new long[count];
      for (int i = 0; i < count; i++) {
        Thread.sleep(interval);
        times[i] = System.nanoTime();
        socket.send(MESSAGE);
      }
      for (int i = 0; i < count; i++) times[i] = TimeUnit.NANOSECONDS.toMillis(answers.take() - times[i]);
      Arrays.sort(times);
      return times;
    }

    @Override
    public void onOpen(WebSocket socket, Response response) {
      opened.countDown();
    }

    @Override
    public void onMessage(WebSocket socket, String text) {
      answers.add(System.nanoTime());
    }

    @Override
    public void onFailure(WebSocket socket, Throwable cause, Response response) {
      System.err.println("the WebSocket failed: " + cause);
      System.exit(1);
    }
  }
}
