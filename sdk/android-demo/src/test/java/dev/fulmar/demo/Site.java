package dev.fulmar.demo;

import static org.robolectric.Shadows.shadowOf;

import android.os.Looper;
import java.io.InputStream;
import java.io.OutputStream;
import java.nio.file.Files;
import java.nio.file.Path;
import java.security.KeyStore;
import java.security.cert.CertificateFactory;
import java.util.Base64;
import java.util.concurrent.Callable;
import java.util.regex.Matcher;
import java.util.regex.Pattern;
import org.junit.rules.TemporaryFolder;

/** A real edge that serves one picture, and whose certificate this virtual machine trusts. */
final class Site extends TemporaryFolder {
  private static final String ONE_PIXEL =
      "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAYAAAAfFcSJAAAADUlEQVR42mP8z8BQDwAEhQGAhKmMIQAAAABJRU5ErkJggg==";

  private Process edge;
  int port;

  @Override
  protected void before() throws Throwable {
    super.before();
    Path root = newFolder().toPath();
    Files.write(root.resolve("a.png"), Base64.getDecoder().decode(ONE_PIXEL));
    Path log = newFile().toPath();
    Path pem = getRoot().toPath().resolve("cert.pem");
    edge = new ProcessBuilder(System.getProperty("fulmar.binary", "fulmar"), "edge", "--listen", "127.0.0.1:0",
        "--self-signed", pem.toString(), "--root", root.toString()).redirectErrorStream(true).redirectOutput(log.toFile()).start();
    await(() -> {
      Matcher listening = Pattern.compile("listening on 127.0.0.1:(\\d+)\\D").matcher(Files.readString(log));
      if (listening.find()) port = Integer.parseInt(listening.group(1));
      return port != 0 && Files.exists(pem) && Files.size(pem) > 0;
    });

    KeyStore roots = KeyStore.getInstance("JKS");
    roots.load(null);
    Path store = newFile().toPath();
    try (InputStream in = Files.newInputStream(pem); OutputStream out = Files.newOutputStream(store)) {
      roots.setCertificateEntry("edge", CertificateFactory.getInstance("X.509").generateCertificate(in));
      roots.store(out, new char[0]);
    }
    System.setProperty("javax.net.ssl.trustStore", store.toString());
  }

  @Override
  protected void after() {
    edge.destroyForcibly();
    super.after();
  }

  String url(String name) {
    return "https://localhost:" + port + "/" + name;
  }

  /** Lets the main thread run meanwhile. */
  static void await(Callable<Boolean> condition) throws Exception {
    for (int tries = 0; !condition.call(); tries++) {
      if (tries == 3000) throw new AssertionError("gave up waiting");
      Thread.sleep(10);
      shadowOf(Looper.getMainLooper()).idle();
    }
  }
}
