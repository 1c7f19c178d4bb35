package suite.rig;

import java.io.Closeable;
import java.io.IOException;
import java.net.Socket;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.Arrays;
import java.util.List;
import java.util.stream.Stream;
import okhttp3.tls.HeldCertificate;

/** A real HTTP/3 and HTTP/2 server in front of an {@link Origin}, which can be killed and started again on its port. */
public final class Server implements Closeable {
  public enum Kind { EDGE, CADDY }

  private static final String CADDY = """
      {"admin": {"disabled": true, "config": {"persist": false}},
       "apps": {
         "tls": {"certificates": {"load_files": [{"certificate": "%s", "key": "%s"}]}},
         "http": {"servers": {"suite": {
           "listen": ["127.0.0.1:%d"], "automatic_https": {"disable": true}, "tls_connection_policies": [{}],
           "routes": [{"handle": [{"handler": "reverse_proxy", "upstreams": [{"dial": "127.0.0.1:%d"}]}]}]}}}}}
      """;

  private static final String EDGE = """
      cluster.reset_key_file = '%s'
      host = [{ cert = '%s', key = '%s', route = [{ upstream = 'http://127.0.0.1:%d' }] }]
      """;

  public final int port = Edge.freePort();
  private final Path log = temporary("");
  private final Path resetKey = temporary("");
  private final ProcessBuilder command;
  private volatile Process process;

  public Server(Kind kind, HeldCertificate leaf, Origin origin, String... flags) throws IOException {
    String cert = temporary(leaf.certificatePem()).toString();
    String key = temporary(leaf.privateKeyPkcs8Pem()).toString();
    command = switch (kind) {
      case EDGE -> new ProcessBuilder(System.getProperty("fulmar.binary", "fulmar"), "edge", "--listen", "127.0.0.1:" + port,
          "--config", temporary(EDGE.formatted(resetKey, cert, key, origin.port())).toString());
      case CADDY -> new ProcessBuilder("caddy", "run", "--config", temporary(CADDY.formatted(cert, key, port, origin.port())).toString());
    };
    command.command().addAll(List.of(flags));
    // Caddy would otherwise keep its instance's ID in the user's home.
    command.environment().put("XDG_DATA_HOME", log.getParent().resolve("fulmar-suite").toString());
    command.redirectErrorStream(true).redirectOutput(log.toFile());
    Runtime.getRuntime().addShutdownHook(new Thread(this::close));
    start();
  }

  /** An edge that relays to these ports of {@code localhost}. */
  public static Server relayTo(int... ports) throws IOException {
    Stream<String> flags = Arrays.stream(ports).boxed().flatMap(to -> Stream.of("--relay", "localhost:" + to, "--relay", "127.0.0.1:" + to));
    return new Server(Kind.EDGE, Edge.LEAF, Edge.ORIGIN, flags.toArray(String[]::new));
  }

  /** It tells nobody, as in a crash, and has lost the key with which it could reset its old clients. */
  public Server restart() throws IOException {
    close();
    start();
    return this;
  }

  private void start() throws IOException {
    Files.deleteIfExists(resetKey);
    process = command.start();
    Wait.until("the server listens", () -> !process.isAlive() || accepts());
    if (!process.isAlive()) throw new IOException("the server ended: " + Files.readString(log));
  }

  private boolean accepts() {
    try (Socket socket = new Socket(Edge.LOOPBACK, port)) {
      return socket.isConnected();
    } catch (IOException e) {
      return false;
    }
  }

  public static Path temporary(String content) throws IOException {
    Path file = Files.createTempFile("fulmar-suite", null);
    file.toFile().deleteOnExit();
    return Files.writeString(file, content);
  }

  @Override
  public void close() {
    if (process != null) process.destroyForcibly().onExit().join();
  }
}
