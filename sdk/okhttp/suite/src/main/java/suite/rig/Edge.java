package suite.rig;

import java.io.IOException;
import java.io.UncheckedIOException;
import java.net.DatagramSocket;
import java.net.InetAddress;
import java.net.ServerSocket;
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
          .addSubjectAlternativeName("localhost")
          .addSubjectAlternativeName("127.0.0.1")
          .build();
  public static final Origin ORIGIN = new Origin();
  public static final int PORT = start();

  private Edge() {}

  private static int start() {
    try {
      return new Server(Server.Kind.EDGE, LEAF, ORIGIN).port;
    } catch (IOException e) {
      throw new UncheckedIOException(e);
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
