package bench;

import dev.fulmar.Fulmar;
import java.io.File;
import java.io.IOException;
import java.io.InputStream;
import java.net.InetAddress;
import java.net.Proxy;
import java.nio.file.Files;
import java.nio.file.Path;
import java.security.KeyStore;
import java.security.cert.CertificateFactory;
import java.time.Duration;
import java.util.ArrayList;
import java.util.HashMap;
import java.util.List;
import java.util.Locale;
import java.util.Map;
import java.util.Set;
import java.util.concurrent.ConcurrentHashMap;
import java.util.concurrent.CountDownLatch;
import java.util.concurrent.atomic.AtomicBoolean;
import javax.net.ssl.SSLContext;
import javax.net.ssl.TrustManagerFactory;
import javax.net.ssl.X509TrustManager;
import okhttp3.Call;
import okhttp3.Callback;
import okhttp3.Connection;
import okhttp3.Dns;
import okhttp3.EventListener;
import okhttp3.HttpUrl;
import okhttp3.OkHttpClient;
import okhttp3.Request;
import okhttp3.Response;
import okio.Okio;

/** Fetches URLs through OkHttp, with the flags and the JSON lines of {@code fulmar get}. The lab runs it. */
public final class Get {
  private static final String USAGE =
      "usage: okhttp-get (--http2 | --http3 | --relay URL) [--cacert FILE] [--resolve HOST:PORT:ADDRESS] [--parallel N]"
          + " [--max-time SECONDS] [--output-dir DIR] [--state-dir DIR] [--warm-start] [--wait MS] [--json] URL...";

  private final OkHttpClient.Builder builder = new OkHttpClient.Builder().connectTimeout(Duration.ZERO).readTimeout(Duration.ZERO);
  private final List<HttpUrl> urls = new ArrayList<>();
  private final Map<String, InetAddress> addresses = new HashMap<>();
  private final AtomicBoolean failed = new AtomicBoolean();
  private final Set<Call> relayed = ConcurrentHashMap.newKeySet();
  private boolean http3;
  private boolean relay;
  private int parallel = 1;
  private File directory;
  private final Fulmar.Builder settings = new Fulmar.Builder();
  private boolean warmStart;
  private long waitMillis;
  private long start;

  public static void main(String[] args) throws Exception {
    Get get = new Get();
    try {
      get.parse(new ArrayList<>(List.of(args)));
    } catch (IllegalArgumentException | IndexOutOfBoundsException | IOException e) {
      System.err.println(e.getMessage() + "\n" + USAGE);
      System.exit(2);
    }
    System.exit(get.run() ? 0 : 1);
  }

  private void parse(List<String> args) throws Exception {
    while (!args.isEmpty()) {
      String word = args.remove(0);
      switch (word) {
        case "--http2", "--http3" -> http3 = word.equals("--http3");
        case "--relay" -> {
          settings.relay(args.remove(0), "*");
          relay = true;
        }
        case "--json" -> { }
        case "--cacert" -> trust(Path.of(args.remove(0)));
        case "--parallel" -> parallel = Integer.parseInt(args.remove(0));
        case "--max-time" -> builder.callTimeout(Duration.ofMillis((long) (Double.parseDouble(args.remove(0)) * 1000)));
        case "--output-dir" -> directory = Files.createDirectories(Path.of(args.remove(0))).toFile();
        case "--state-dir" -> settings.stateDirectory(new File(args.remove(0)));
        case "--warm-start" -> warmStart = true;
        case "--wait" -> waitMillis = Long.parseLong(args.remove(0));
        case "--resolve" -> {
          String[] parts = args.remove(0).split(":", 3);
          addresses.put(parts[0], InetAddress.getByName(parts[2]));
        }
        default -> urls.add(HttpUrl.get(word));
      }
    }
    if (urls.isEmpty() || parallel < 1) throw new IllegalArgumentException("nothing to fetch");
  }

  private void trust(Path file) throws Exception {
    KeyStore roots = KeyStore.getInstance(KeyStore.getDefaultType());
    roots.load(null);
    try (InputStream in = Files.newInputStream(file)) {
      for (var root : CertificateFactory.getInstance("X.509").generateCertificates(in)) roots.setCertificateEntry("" + roots.size(), root);
    }
    TrustManagerFactory managers = TrustManagerFactory.getInstance(TrustManagerFactory.getDefaultAlgorithm());
    managers.init(roots);
    SSLContext tls = SSLContext.getInstance("TLS");
    tls.init(null, managers.getTrustManagers(), null);
    builder.sslSocketFactory(tls.getSocketFactory(), (X509TrustManager) managers.getTrustManagers()[0]);
  }

  private boolean run() throws Exception {
    builder.dns(host -> addresses.containsKey(host) ? List.of(addresses.get(host)) : Dns.SYSTEM.lookup(host));
    boolean on = http3 || relay;
    settings.enabled(on);
    if (http3) urls.forEach(url -> settings.hint(url.host(), url.port()));
    builder.eventListener(new EventListener() {
      @Override
      public void connectionAcquired(Call call, Connection connection) {
        if (relay && connection.route().proxy().type() == Proxy.Type.HTTP) relayed.add(call);
        else relayed.remove(call);
      }
    });
    try (Fulmar fulmar = settings.build()) {
      if (on) builder.addInterceptor(fulmar.interceptor());
      OkHttpClient client = builder.build();
      client.dispatcher().setMaxRequests(parallel);
      client.dispatcher().setMaxRequestsPerHost(parallel);
      warmUp(client);
      if (on && !fulmar.isActive()) throw new IllegalStateException("the native library is not loaded");
      if (warmStart) fulmar.warmStart(client);
      Thread.sleep(waitMillis);
      CountDownLatch left = new CountDownLatch(urls.size());
      start = System.nanoTime();
      for (HttpUrl url : urls) client.newCall(new Request.Builder().url(url).build()).enqueue(saver(left));
      left.await();
    }
    return !failed.get();
  }

  /** Loads classes, as an app's earlier calls would have, with a call that goes nowhere. */
  private static void warmUp(OkHttpClient client) {
    OkHttpClient nowhere = client.newBuilder().dns(host -> List.of()).build();
    try {
      nowhere.newCall(new Request.Builder().url("https://warm-up.invalid/").build()).execute().close();
    } catch (IOException expected) {
      // It has no address.
    }
  }

  private Callback saver(CountDownLatch left) {
    return new Callback() {
      @Override
      public void onResponse(Call call, Response response) {
        double begun = millis() - (System.currentTimeMillis() - response.sentRequestAtMillis());
        List<String> path = call.request().url().pathSegments();
        File file = directory == null ? null : new File(directory, new File(path.get(path.size() - 1)).getName());
        try (response; var sink = file == null ? Okio.blackhole() : Okio.sink(file)) {
          long bytes = response.body().source().readAll(sink);
          double ended = millis();
          print(call, String.format(Locale.ROOT,
              "\"status\":%d,\"protocol\":\"%s\",\"relayed\":%b,\"bytes\":%d,\"start_ms\":%.1f,\"end_ms\":%.1f",
              response.code(), response.protocol(), relayed.contains(call), bytes, Math.max(begun, 0), ended));
        } catch (IOException e) {
          onFailure(call, e);
        }
      }

      @Override
      public void onFailure(Call call, IOException e) {
        failed.set(true);
        print(call, "\"error\":" + quote(e.toString()));
      }

      private void print(Call call, String fields) {
        System.out.println("{\"url\":" + quote(call.request().url().toString()) + "," + fields + "}");
        left.countDown();
      }
    };
  }

  private double millis() {
    return (System.nanoTime() - start) / 1e6;
  }

  private static String quote(String text) {
    return "\"" + text.replace("\\", "\\\\").replace("\"", "\\\"").replaceAll("\\p{Cntrl}", " ") + "\"";
  }
}
