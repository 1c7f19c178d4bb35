package dev.fulmar.demo;

import android.content.Context;
import android.os.Bundle;
import dev.fulmar.Fulmar;
import dev.fulmar.FulmarAndroid;
import java.io.IOException;
import java.net.InetAddress;
import java.security.GeneralSecurityException;
import java.security.KeyStore;
import java.security.cert.CertificateFactory;
import java.util.Collections;
import java.util.List;
import java.util.concurrent.Callable;
import java.util.concurrent.ExecutorService;
import java.util.concurrent.Future;
import javax.net.ssl.SSLContext;
import javax.net.ssl.SSLException;
import javax.net.ssl.TrustManagerFactory;
import javax.net.ssl.X509TrustManager;
import okhttp3.OkHttpClient;
import okhttp3.Protocol;
import okhttp3.Request;
import okhttp3.Response;
import okio.Buffer;
import okio.ByteString;

/** Whether Fulmar works on this device, against an edge that serves {@code /file} as {@code localhost}. */
final class Checks {
  interface Printer {
    void print(String line);
  }

  private interface Check {
    void run() throws Exception;
  }

  /** TCP may fairly win the first races, while the library is cold. */
  private static final long HTTP3_WITHIN_NANOS = 20_000_000_000L;

  private final Context context;
  private final InetAddress address;
  private final int port;
  private final String sha256;
  private final OkHttpClient trusting;
  private Fulmar fulmar;
  private int passed;
  private int failed;

  /** The arguments are the edge's {@code address}, {@code port} and {@code certificate} in base64, and the file's {@code sha256}. */
  Checks(Context context, Bundle arguments) throws IOException, GeneralSecurityException {
    this.context = context;
    address = InetAddress.getByName(argument(arguments, "address"));
    port = Integer.parseInt(argument(arguments, "port"));
    sha256 = argument(arguments, "sha256");
    trusting = trusting(ByteString.decodeBase64(argument(arguments, "certificate")));
  }

  /** Prints a line for each check, and returns the total. */
  String run(Printer out) throws IOException {
    try (UdpBlock block = new UdpBlock(address, port);
        Fulmar open = FulmarAndroid.builder(context).hint("localhost", port).hint("localhost", block.port).build()) {
      fulmar = open;
      OkHttpClient client = client(trusting, address);
      check(out, "the native library loads", () -> {
        fetch(client, port);
        expect(fulmar.isActive(), "Fulmar is off: " + fulmar.whyOff());
      });
      check(out, "HTTP/3 carries a download", () -> {
        long start = System.nanoTime();
        while (fetch(client, port) != Protocol.QUIC) {
          expect(fulmar.isActive() && System.nanoTime() - start < HTTP3_WITHIN_NANOS, "it went over TCP: " + lastRecord());
          Thread.sleep(200);
        }
      });
      check(out, "HTTP/3 carries 16 at once", () -> {
        ExecutorService threads = client.dispatcher().executorService();
        for (Future<Protocol> each : threads.invokeAll(Collections.<Callable<Protocol>>nCopies(16, () -> fetch(client, port)))) {
          expect(each.get() == Protocol.QUIC, "one went over " + each.get());
        }
      });
      check(out, "the record names the network", () -> expect(lastRecord().matches(".*\"network\":\"(?!unknown).*"), lastRecord()));
      check(out, "the system's trust refuses the edge's certificate", () -> {
        try {
          fetch(client(new OkHttpClient(), address), port);
        } catch (SSLException refused) {
          return;
        }
        throw new IOException("it was accepted");
      });
      check(out, "with UDP blocked, TCP carries the download", () -> {
        expect(fetch(client(trusting, block.address), block.port) == Protocol.HTTP_2, lastRecord());
        expect(fulmar.isActive() && block.awaitDatagram(), "HTTP/3 was never tried");
      });
      check(out, "switched off, it leaves the call to OkHttp", () -> {
        fulmar.setEnabled(false);
        expect(fetch(client, port) == Protocol.HTTP_2, lastRecord());
      });
    }
    return passed + " passed, " + failed + " failed";
  }

  private void check(Printer out, String name, Check check) {
    try {
      check.run();
      passed++;
      out.print("ok      " + name);
    } catch (Exception | LinkageError e) {
      failed++;
      out.print("FAILED  " + name + ": " + e);
    }
  }

  private OkHttpClient client(OkHttpClient base, InetAddress server) {
    return base.newBuilder().dns(host -> Collections.singletonList(server)).addInterceptor(fulmar.interceptor()).build();
  }

  private Protocol fetch(OkHttpClient client, int from) throws IOException {
    try (Response response = client.newCall(new Request.Builder().url("https://localhost:" + from + "/file").build()).execute()) {
      expect(response.body().byteString().sha256().hex().equals(sha256), "wrong bytes, with status " + response.code());
      return response.protocol();
    }
  }

  private String lastRecord() {
    List<String> records = fulmar.recentRecords();
    return records.isEmpty() ? "there is no record" : records.get(records.size() - 1);
  }

  private static void expect(boolean holds, String otherwise) throws IOException {
    if (!holds) throw new IOException(otherwise);
  }

  private static String argument(Bundle arguments, String name) throws IOException {
    expect(arguments != null && arguments.getString(name) != null, "it needs the argument " + name);
    return arguments.getString(name);
  }

  /** The trust manager is of the system's own kind, with one root. */
  private static OkHttpClient trusting(ByteString certificate) throws IOException, GeneralSecurityException {
    KeyStore roots = KeyStore.getInstance(KeyStore.getDefaultType());
    roots.load(null);
    roots.setCertificateEntry("edge", CertificateFactory.getInstance("X.509").generateCertificate(new Buffer().write(certificate).inputStream()));
    TrustManagerFactory managers = TrustManagerFactory.getInstance(TrustManagerFactory.getDefaultAlgorithm());
    managers.init(roots);
    SSLContext tls = SSLContext.getInstance("TLS");
    tls.init(null, managers.getTrustManagers(), null);
    return new OkHttpClient.Builder().sslSocketFactory(tls.getSocketFactory(), (X509TrustManager) managers.getTrustManagers()[0]).build();
  }
}
