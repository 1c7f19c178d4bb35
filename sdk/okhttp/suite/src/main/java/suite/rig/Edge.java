package suite.rig;

import java.io.IOException;
import java.io.UncheckedIOException;
import java.net.DatagramSocket;
import java.net.InetAddress;
import java.net.ServerSocket;
import java.net.Socket;
import java.nio.file.Files;
import java.nio.file.Path;
import okhttp3.tls.HeldCertificate;

/** A real {@code fulmar edge} in front of an {@link Origin}. One serves the whole run. */
public final class Edge {
  public static final InetAddress LOOPBACK = InetAddress.getLoopbackAddress();
  public static final HeldCertificate ROOT = new HeldCertificate.Builder().certificateAuthority(0).build();
  public static final HeldCertificate LEAF =
      new HeldCertificate.Builder()
          // ring takes no EC key without its public half, which Java leaves out.
          .rsa2048()
          .signedBy(ROOT)
          .addSubjectAlternativeName("edge.test")
          .addSubjectAlternativeName("other.test")
          .addSubjectAlternativeName("127.0.0.1")
          .build();
  public static final Origin ORIGIN = new Origin();
  public static final int PORT = start();

  private Edge() {}

  private static int start() {
    try {
      int port = freePort();
      Path cert = Files.writeString(temporary(), LEAF.certificatePem());
      Path key = Files.writeString(temporary(), LEAF.privateKeyPkcs8Pem());
      Path log = temporary();
      Process edge =
          new ProcessBuilder(
                  System.getProperty("fulmar.binary", "fulmar"), "edge",
                  "--listen", "127.0.0.1:" + port, "--cert", cert.toString(), "--key", key.toString(),
                  "--upstream", "http://127.0.0.1:" + ORIGIN.port())
              .redirectErrorStream(true)
              .redirectOutput(log.toFile())
              .start();
      Runtime.getRuntime().addShutdownHook(new Thread(edge::destroyForcibly));
      Wait.until("the edge listens", () -> !edge.isAlive() || accepts(port));
      if (!edge.isAlive()) throw new IOException("the edge ended: " + Files.readString(log));
      return port;
    } catch (IOException e) {
      throw new UncheckedIOException(e);
    }
  }

  private static Path temporary() throws IOException {
    Path file = Files.createTempFile("fulmar-suite", null);
    file.toFile().deleteOnExit();
    return file;
  }

  private static boolean accepts(int port) {
    try (Socket socket = new Socket(LOOPBACK, port)) {
      return socket.isConnected();
    } catch (IOException e) {
      return false;
    }
  }

  /** Free for both TCP and UDP. */
  public static int freePort() throws IOException {
    for (int tries = 1; ; tries++) {
      try (ServerSocket tcp = new ServerSocket(0, 1, LOOPBACK);
          DatagramSocket udp = new DatagramSocket(tcp.getLocalPort(), LOOPBACK)) {
        return udp.getLocalPort();
      } catch (IOException e) {
        if (tries == 10) throw e;
      }
    }
  }
}
