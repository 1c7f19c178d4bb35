package apps;

import dev.fulmar.Fulmar;
import java.io.File;
import java.io.IOException;
import java.net.InetAddress;
import java.net.Proxy;
import java.nio.file.Files;
import java.nio.file.Path;
import java.time.Duration;
import java.util.ArrayList;
import java.util.List;
import java.util.Map;
import java.util.concurrent.ConcurrentHashMap;
import java.util.concurrent.CopyOnWriteArrayList;
import java.util.concurrent.Future;
import java.util.concurrent.TimeUnit;
import java.util.concurrent.TimeoutException;
import okhttp3.Call;
import okhttp3.HttpUrl;
import okhttp3.OkHttpClient;
import okhttp3.Request;
import okhttp3.RequestBody;
import okhttp3.Response;
import okhttp3.tls.Certificates;
import okhttp3.tls.HandshakeCertificates;
import okhttp3.tls.HeldCertificate;
import okio.ByteString;
import suite.rig.Events;
import suite.rig.Origin;
import suite.rig.Wait;

/**
 * Plays a {@link Script} behind {@code fulmar lab run}, with OkHttp's default timeouts.
 *
 * <p>Its arguments are the seed, the length, the backend's URL, the root certificate, and for Fulmar a state directory and perhaps a relay. It prints
 * {@code ready}, waits for its input to end, and then prints a line for each call: its name, its milliseconds, and its protocol or its failure.
 */
public final class App {
  private final Script script;
  private final String base;
  private final HandshakeCertificates trust;
  private final File state;
  private final String relay;
  /** Bodies that the app has forgotten about, and that the collector must not close for it. */
  private final List<Response> abandoned = new CopyOnWriteArrayList<>();
  private final Map<String, Thread> running = new ConcurrentHashMap<>();
  private Fulmar fulmar;
  private volatile OkHttpClient client;

  private App(String[] arguments) throws IOException {
    script = new Script(Long.parseLong(arguments[0]), Integer.parseInt(arguments[1]));
    base = arguments[2];
    trust = new HandshakeCertificates.Builder()
        .addTrustedCertificate(Certificates.decodeCertificatePem(Files.readString(Path.of(arguments[3])))).build();
    state = arguments.length > 4 ? new File(arguments[4]) : null;
    relay = arguments.length > 5 ? arguments[5] : null;
  }

  public static void main(String[] arguments) throws Exception {
    new App(arguments).play();
    System.exit(0);
  }

  private void play() throws Exception {
    warmUp();
    launch();
    // Loading the library is not what is compared, and a call would wait for it.
    if (fulmar != null) Wait.until("Fulmar is on", fulmar::isActive);
    System.out.println("ready");
    System.in.read();
    long start = System.nanoTime();
    List<Future<?>> work = new ArrayList<>(List.of(Wait.background(() -> goOffline(start))));
    for (Script.Step step : script.steps) {
      Script.await(start, step.at());
      if (step.action() == Script.Action.COLD_START) launch();
      else work.add(Wait.background(() -> take(step)));
    }
    long deadline = System.nanoTime() + TimeUnit.SECONDS.toNanos(40);
    try {
      for (Future<?> one : work) one.get(deadline - System.nanoTime(), TimeUnit.NANOSECONDS);
    } catch (TimeoutException e) {
      running.forEach((name, thread) -> {
        if (running.remove(name) != null) System.out.println(name + " 0 failed: unfinished, in " + List.of(thread.getStackTrace()));
      });
    }
  }

  /** A virtual machine takes seconds over its first TLS connection and its first use of a class, which a phone doesn't. */
  private void warmUp() throws IOException {
    HeldCertificate own = new HeldCertificate.Builder().rsa2048().addSubjectAlternativeName("127.0.0.1").build();
    HandshakeCertificates tls = new HandshakeCertificates.Builder().heldCertificate(own).addTrustedCertificate(own.certificate()).build();
    Origin origin = new Origin(tls.sslContext().getServerSocketFactory().createServerSocket(0, 5, InetAddress.getLoopbackAddress()));
    Request request = new Request.Builder().url("https://127.0.0.1:" + origin.port() + origin.add(new Backend()) + "/file/300000").build();
    try (Fulmar first = state == null ? null : new Fulmar.Builder().hint("127.0.0.1", origin.port()).build()) {
      for (int i = 0; i < 3; i++) {
        OkHttpClient.Builder builder = new OkHttpClient.Builder().sslSocketFactory(tls.sslSocketFactory(), tls.trustManager());
        if (first != null) builder.addInterceptor(first.interceptor());
        builder.connectTimeout(Duration.ZERO).readTimeout(Duration.ZERO).build().newCall(request).execute().body().bytes();
      }
    }
  }

  /** Only the state directory is left of the last launch, though its calls run on. */
  private void launch() throws IOException {
    InetAddress server = InetAddress.getByName(System.getenv("FULMAR_LAB_HOST"));
    OkHttpClient.Builder builder =
        new OkHttpClient.Builder().sslSocketFactory(trust.sslSocketFactory(), trust.trustManager()).dns(host -> List.of(server));
    if (state != null) {
      if (fulmar != null) fulmar.close();
      Fulmar.Builder settings = new Fulmar.Builder().stateDirectory(state);
      if (relay != null) settings.relay(relay, "*");
      else if (script.hinted) settings.hint(HttpUrl.get(base).host(), HttpUrl.get(base).port());
      fulmar = settings.build();
      builder.addInterceptor(fulmar.interceptor());
    }
    client = builder.addNetworkInterceptor(chain -> {
      boolean relayed = chain.connection().route().proxy().type() == Proxy.Type.HTTP;
      return chain.proceed(chain.request()).newBuilder().header("Relayed", "" + relayed).build();
    }).build();
  }

  /** With no route, the system refuses to send, as in airplane mode. */
  private Void goOffline(long start) throws Exception {
    for (Script.Event event : script.events(Script.Trouble.OFFLINE)) {
      Script.await(start, event.from());
      String route = ipRoute("show default dev lab0");
      ipRoute("del default dev lab0");
      Script.await(start, event.to());
      ipRoute("add " + route + " dev lab0");
    }
    return null;
  }

  private static String ipRoute(String words) throws Exception {
    Process ip = new ProcessBuilder(("ip route " + words).split(" +")).redirectErrorStream(true).start();
    String output = new String(ip.getInputStream().readAllBytes()).trim();
    if (ip.waitFor() != 0) throw new IOException("ip route " + words + ": " + output);
    return output;
  }

  private Void take(Script.Step step) throws Exception {
    String name = step.action() + "@" + step.at();
    switch (step.action()) {
      case FEED -> {
        List<Future<?>> images = new ArrayList<>();
        for (int i = 0; i < step.between(3, 12); i++) {
          int size = i == 0 ? 2000 : 4000 + (step.at() + i * 7919) % 40_000;
          String image = name + "/" + i;
          images.add(Wait.background(() -> call(image, to("file", size), whole(Backend.content(size)))));
        }
        for (Future<?> image : images) image.get();
      }
      case PAUSE -> call(name, to("file", step.between(500_000, 3_000_000)), response -> {
        abandoned.add(response);
        expect(Backend.content(100_000), response.body().source().readByteString(100_000));
      });
      case ABANDON -> call(name, to("file", step.between(1000, 200_000)), abandoned::add);
      case UPLOAD -> {
        int size = 200 + (int) (Math.pow(step.amount(), 4) * 300_000);
        call(name, to("upload", 0).post(RequestBody.create(Backend.content(size), null)), whole(ByteString.encodeUtf8("" + size)));
      }
      case POLL -> call(name, to("poll", step.between(1000, 6000)), whole(ByteString.encodeUtf8("news")));
      case STREAM -> call(name, to("stream", step.between(500, 3000)), whole(ByteString.encodeUtf8("x".repeat(Backend.EVENTS))));
      case CANCEL -> {
        Call call = client.newCall(to("file", 300_000).build());
        Wait.background(() -> call.execute().body().byteString());
        Thread.sleep(step.between(0, 400));
        call.cancel();
      }
      case COLD_START -> throw new AssertionError();
    }
    return null;
  }

  private interface Reader {
    void read(Response response) throws IOException;
  }

  private static Reader whole(ByteString expected) {
    return response -> expect(expected, response.body().byteString());
  }

  private static void expect(ByteString expected, ByteString body) {
    if (!body.equals(expected)) throw new AssertionError("a body has the wrong bytes");
  }

  private Request.Builder to(String what, int number) {
    return new Request.Builder().url(base + "/" + what + "/" + number);
  }

  private Void call(String name, Request.Builder request, Reader reader) {
    long start = System.nanoTime();
    running.put(name, Thread.currentThread());
    String outcome;
    try {
      Response response = client.newCall(request.build()).execute();
      if (response.code() != 200) throw new IOException("status " + response.code());
      reader.read(response);
      outcome = "true".equals(response.header("Relayed")) ? "relayed" : Events.name(response.protocol());
    } catch (IOException e) {
      outcome = "failed: " + e;
    }
    if (running.remove(name) != null) System.out.println(name + " " + (System.nanoTime() - start) / 1_000_000 + " " + outcome);
    return null;
  }
}
