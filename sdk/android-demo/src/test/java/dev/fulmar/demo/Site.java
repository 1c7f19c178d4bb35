package dev.fulmar.demo;

import static java.nio.charset.StandardCharsets.UTF_8;
import static org.robolectric.Shadows.shadowOf;

import android.os.Looper;
import java.io.File;
import java.io.FileInputStream;
import java.io.FileOutputStream;
import java.io.IOException;
import java.io.InputStream;
import java.io.OutputStream;
import java.nio.file.Files;
import java.security.KeyStore;
import java.security.cert.Certificate;
import java.security.cert.CertificateFactory;
import java.time.Duration;
import java.util.ArrayList;
import java.util.Arrays;
import java.util.List;
import java.util.concurrent.Callable;
import java.util.regex.Matcher;
import java.util.regex.Pattern;
import okhttp3.OkHttpClient;
import okhttp3.Protocol;
import okhttp3.Request;
import okhttp3.Response;
import okio.ByteString;
import org.junit.rules.TemporaryFolder;

/** Real edges. The first serves a folder that has one picture, and this virtual machine trusts them all. */
final class Site extends TemporaryFolder {
  private static final String ONE_PIXEL =
      "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAYAAAAfFcSJAAAADUlEQVR42mP8z8BQDwAEhQGAhKmMIQAAAABJRU5ErkJggg==";
  private static final String TRUST_STORE = "javax.net.ssl.trustStore";

  private final List<Process> edges = new ArrayList<>();
  private KeyStore roots;
  private File files;
  int port;

  @Override
  protected void before() throws Throwable {
    super.before();
    roots = KeyStore.getInstance("JKS");
    roots.load(null);
    files = newFolder();
    put("a.png", ByteString.decodeBase64(ONE_PIXEL));
    port = startEdge("--root", files.getPath());
  }

  /** Returns its port. */
  int startEdge(String... flags) throws Exception {
    File log = newFile();
    File pem = new File(newFolder(), "cert.pem");
    ProcessBuilder command = new ProcessBuilder(System.getProperty("fulmar.binary"), "edge", "--listen", "127.0.0.1:0", "--self-signed", pem.getPath());
    command.command().addAll(Arrays.asList(flags));
    edges.add(command.redirectErrorStream(true).redirectOutput(log).start());
    Matcher listening = Pattern.compile("listening on 127.0.0.1:(\\d+)\\D").matcher("");
    await(() -> listening.reset(new String(Files.readAllBytes(log.toPath()), UTF_8)).find() && pem.length() > 0);

    File store = newFile();
    try (InputStream in = new FileInputStream(pem); OutputStream out = new FileOutputStream(store)) {
      roots.setCertificateEntry(listening.group(1), CertificateFactory.getInstance("X.509").generateCertificate(in));
      roots.store(out, new char[0]);
    }
    System.setProperty(TRUST_STORE, store.getPath());
    return Integer.parseInt(listening.group(1));
  }

  @Override
  protected void after() {
    for (Process edge : edges) edge.destroyForcibly();
    distrust();
    super.after();
  }

  /** Goes back to the usual roots, which Robolectric also needs to fetch its next Android. */
  void distrust() {
    System.clearProperty(TRUST_STORE);
  }

  Certificate certificate() throws Exception {
    return roots.getCertificate("" + port);
  }

  void put(String name, ByteString content) throws Exception {
    Files.write(new File(files, name).toPath(), content.toByteArray());
  }

  String url(String name) {
    return "https://localhost:" + port + "/" + name;
  }

  /** On a busy machine TCP may fairly win the first race. */
  void awaitHttp3(OkHttpClient client) throws Exception {
    await(() -> fetch(client) == Protocol.QUIC);
  }

  Protocol fetch(OkHttpClient client) throws IOException {
    try (Response response = client.newCall(new Request.Builder().url(url("a.png")).build()).execute()) {
      response.body().bytes();
      return response.protocol();
    }
  }

  /** Lets the main thread run meanwhile, and Android's clock. The limit is generous, since only a failure meets it. */
  static void await(Callable<Boolean> condition) throws Exception {
    for (long start = System.nanoTime(); !condition.call(); ) {
      if (System.nanoTime() - start > 90e9) throw new AssertionError("gave up waiting");
      Thread.sleep(10);
      shadowOf(Looper.getMainLooper()).idleFor(Duration.ofMillis(10));
    }
  }
}
