package apps;

import java.io.BufferedReader;
import java.io.IOException;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.ArrayList;
import java.util.LinkedHashMap;
import java.util.LinkedHashSet;
import java.util.List;
import java.util.Locale;
import java.util.Map;
import java.util.Set;
import java.util.concurrent.CountDownLatch;
import java.util.concurrent.Future;
import java.util.concurrent.TimeUnit;
import suite.rig.Edge;
import suite.rig.Server;
import suite.rig.Wait;

/**
 * Plays scripts with plain OkHttp and with Fulmar side by side, against the edge, Caddy, and Caddy behind a relay, and prints the faults.
 *
 * <p>Its arguments are a folder to work in, the seconds that a script lasts, a {@link Mode}, and the seeds, each a number or a range
 * like {@code 1..40}. With {@code -Dapps.verbose=true} it prints every call.
 */
public final class Compare {
  /** Beyond the script's end and OkHttp's timeouts, after which a run has hung. */
  private static final int GRACE_MILLIS = 60_000;

  /** More at once would measure the machine. */
  private static final int PAIRS_AT_ONCE = 10;
  /** Between the starts of two pairs, since a script's first calls keep a virtual machine busy. */
  private static final int STAGGER_MILLIS = 1500;

  private enum Mode {
    /** Chance decides some calls, so a pair with faults is played again, and only those that recur count. */
    TIMED,
    /** The same, but slowness is only printed, as suits a machine that has other work. */
    UNTIMED,
    /** Counts faults by kind, beside those that a second plain run shows. Odd seeds meet the edge, and even ones Caddy. */
    SURVEY
  }

  private enum Way { EDGE, CADDY, RELAY }

  private record Pair(long seed, Way way) {}

  private final Path folder;
  private final int length;
  private final Mode mode;
  private final String backend = Edge.ORIGIN.add(new Backend());
  private final Survey survey = new Survey();

  private Compare(String[] arguments) {
    folder = Path.of(arguments[0]);
    length = Integer.parseInt(arguments[1]) * 1000;
    mode = Mode.valueOf(arguments[2].toUpperCase(Locale.ROOT));
  }

  public static void main(String[] arguments) throws Exception {
    Compare compare = new Compare(arguments);
    List<Pair> pairs = new ArrayList<>();
    for (String seeds : List.of(arguments).subList(3, arguments.length)) {
      String[] ends = seeds.split("\\.\\.");
      for (long seed = Long.parseLong(ends[0]); seed <= Long.parseLong(ends[ends.length - 1]); seed++) {
        List<Way> ways = compare.mode == Mode.SURVEY ? List.of(seed % 2 == 1 ? Way.EDGE : Way.CADDY) : List.of(Way.values());
        for (Way way : ways) pairs.add(new Pair(seed, way));
      }
    }
    Map<Pair, Set<String>> first = compare.play(pairs);
    if (compare.mode == Mode.SURVEY) System.exit(0);
    if (!first.isEmpty()) System.out.println("Again, those with faults:");
    Map<Pair, Set<String>> again = new LinkedHashMap<>();
    // One at a time, since on a busy machine the pairs starve each other, and would do so again.
    for (Pair pair : first.keySet()) again.putAll(compare.play(List.of(pair)));
    again.forEach((pair, faults) -> faults.retainAll(first.get(pair)));
    again.values().removeIf(Set::isEmpty);
    System.out.println("Faults that recurred: " + (again.isEmpty() ? "none" : again));
    System.exit(again.isEmpty() ? 0 : 1);
  }

  /** Returns the pairs that had faults, with the names of those. */
  private Map<Pair, Set<String>> play(List<Pair> pairs) throws Exception {
    Map<Pair, Set<String>> faults = new LinkedHashMap<>();
    for (int first = 0; first < pairs.size(); first += PAIRS_AT_ONCE) {
      List<Pair> wave = pairs.subList(first, Math.min(first + PAIRS_AT_ONCE, pairs.size()));
      CountDownLatch ready = new CountDownLatch(wave.size());
      Map<Pair, Future<Set<String>>> playing = new LinkedHashMap<>();
      for (Pair pair : wave) {
        int delay = mode == Mode.UNTIMED ? 0 : playing.size() * STAGGER_MILLIS;
        playing.put(pair, Wait.background(() -> play(pair.seed, pair.way, ready, delay)));
      }
      for (Pair pair : wave) faults.put(pair, playing.get(pair).get());
      if (mode == Mode.SURVEY) System.out.println(survey);
    }
    faults.values().removeIf(Set::isEmpty);
    return faults;
  }

  private Set<String> play(long seed, Way way, CountDownLatch ready, int delay) throws Exception {
    Script script = new Script(seed, length);
    try (Server server = new Server(way == Way.EDGE ? Server.Kind.EDGE : Server.Kind.CADDY, Edge.LEAF, Edge.ORIGIN);
        Server relay = way == Way.RELAY ? Server.relayTo(server.port) : null;
        Run plain = new Run(seed, script, server, null, null);
        Run control = mode == Mode.SURVEY ? new Run(seed, script, server, null, null) : null;
        Run fulmar = new Run(seed, script, server, relay, Files.createTempDirectory(folder, "state"))) {
      // A virtual machine that is starting would slow the runs that have begun.
      ready.countDown();
      if (!ready.await(GRACE_MILLIS * 3, TimeUnit.MILLISECONDS)) throw new IOException("another run did not start");
      Thread.sleep(delay);
      long start = System.nanoTime();
      List<Future<Calls>> playing = new ArrayList<>(List.of(plain.begin(), fulmar.begin()));
      if (control != null) playing.add(control.begin());
      for (Script.Event event : script.events(Script.Trouble.RESTART)) {
        Script.await(start, event.from());
        // Both at once, so that the plain run loses its connections too.
        Future<?> other = Wait.background(() -> relay == null ? null : relay.restart());
        server.restart();
        other.get();
      }
      List<Calls> runs = new ArrayList<>();
      for (Future<Calls> run : playing) runs.add(run.get(length + GRACE_MILLIS, TimeUnit.MILLISECONDS));
      if (control != null) survey.add(script, runs.get(0), runs.get(1), runs.get(2));
      return judge("seed " + seed + ", " + way, script, runs.get(0), runs.get(1));
    }
  }

  private Set<String> judge(String title, Script script, Calls plain, Calls fulmar) {
    List<String> report = new ArrayList<>();
    report.add("%s: %d calls, %d on HTTP/3 or relayed; failed %d plainly and %d with Fulmar; median %d and %d ms".formatted(
        title, plain.all().size(), fulmar.overHttp3(), plain.failures(), fulmar.failures(), plain.median(fulmar), fulmar.median(plain)));
    Set<String> faults = new LinkedHashSet<>();
    Map<String, Calls.Fault> found = fulmar.faultsBeside(plain);
    if (fulmar.overHttp3() == 0) found.put("protocol", Calls.Fault.NO_HTTP3);
    found.forEach((name, fault) -> {
      boolean counts = switch (fault) {
        case FAILS, NO_HTTP3 -> true;
        case SLOW, MEDIAN -> mode != Mode.UNTIMED;
        case FAILS_OFFLINE -> false;
      };
      if (counts) faults.add(name);
      report.add((counts ? "  FAULT " : "  note ") + (plain.all().containsKey(name) ? story(name, plain, fulmar) : fault.words));
    });
    if (report.size() > 1) report.add("  with " + String.join(" ", script.link) + " " + script.events);
    if (Boolean.getBoolean("apps.verbose")) plain.all().keySet().forEach(name -> report.add(title + ": " + story(name, plain, fulmar)));
    System.out.println(String.join("\n", report));
    return faults;
  }

  private static String story(String name, Calls plain, Calls fulmar) {
    return name + ": " + plain.all().get(name) + " plainly, and " + fulmar.all().get(name) + " with Fulmar";
  }

  /** An {@link App} behind a link of its own, ready to begin. */
  private final class Run implements AutoCloseable {
    private final Process process;
    private final BufferedReader lines;

    Run(long seed, Script script, Server server, Server relay, Path state) throws IOException {
      List<String> command = new ArrayList<>(List.of(System.getProperty("fulmar.binary", "fulmar"), "lab", "run", "--forward", "" + server.port));
      if (relay != null) command.addAll(List.of("--forward", "" + relay.port));
      command.addAll(script.link);
      command.addAll(List.of("--", "java", "-XX:TieredStopAtLevel=1", "-XX:+UseSerialGC", "-cp", System.getProperty("java.class.path"),
          App.class.getName(), "" + seed, "" + length, "https://localhost:" + server.port + backend,
          Server.temporary(Edge.ROOT.certificatePem()).toString()));
      if (state != null) command.add(state.toString());
      if (relay != null) command.add("https://other.test:" + relay.port);
      process = new ProcessBuilder(command).redirectError(ProcessBuilder.Redirect.INHERIT).start();
      Runtime.getRuntime().addShutdownHook(new Thread(this::close));
      lines = process.inputReader();
      if (!"ready".equals(lines.readLine())) throw new IOException("the app did not start");
    }

    Future<Calls> begin() throws IOException {
      process.getOutputStream().close();
      return Wait.background(() -> {
        Map<String, Calls.Outcome> outcomes = new LinkedHashMap<>();
        for (String line; (line = lines.readLine()) != null; ) {
          String[] words = line.split(" ", 3);
          outcomes.put(words[0], new Calls.Outcome(Long.parseLong(words[1]), words[2]));
        }
        if (process.waitFor() != 0) throw new IOException("the app ended with status " + process.exitValue());
        return new Calls(outcomes);
      });
    }

    @Override
    public void close() {
      process.destroy();
    }
  }
}
