package apps;

import java.io.BufferedReader;
import java.io.IOException;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.ArrayList;
import java.util.Collection;
import java.util.LinkedHashMap;
import java.util.List;
import java.util.Map;
import java.util.Set;
import java.util.concurrent.CountDownLatch;
import java.util.concurrent.Future;
import java.util.concurrent.TimeUnit;
import suite.rig.Edge;
import suite.rig.Server;
import suite.rig.Wait;

/**
 * Plays scripts with plain OkHttp and with Fulmar side by side, against the edge and against Caddy, and prints the faults.
 *
 * <p>Its arguments are a folder to work in, the seconds that a script lasts, {@code timed} or {@code untimed}, and the seeds, which
 * all run at once. Chance decides some calls, so a pair with faults is played again, and only those that recur count.
 * Untimed, slowness is printed but is no fault, as suits a machine that has other work. With
 * {@code -Dapps.verbose=true} it prints every call.
 */
public final class Compare {
  /** Beyond the script's end and OkHttp's timeouts, after which a run has hung. */
  private static final int GRACE_MILLIS = 60_000;

  private record Outcome(long millis, String text) {
    boolean worked() {
      return !text.startsWith("failed");
    }

    @Override
    public String toString() {
      return millis + " ms (" + text + ")";
    }
  }

  private record Pair(long seed, Server.Kind kind) {}

  private final Path folder;
  private final int length;
  private final boolean timed;
  private final String backend = Edge.ORIGIN.add(new Backend());

  private Compare(String[] arguments) {
    folder = Path.of(arguments[0]);
    length = Integer.parseInt(arguments[1]) * 1000;
    timed = arguments[2].equals("timed");
  }

  public static void main(String[] arguments) throws Exception {
    Compare compare = new Compare(arguments);
    List<Pair> pairs = new ArrayList<>();
    for (String seed : List.of(arguments).subList(3, arguments.length)) {
      for (Server.Kind kind : Server.Kind.values()) pairs.add(new Pair(Long.parseLong(seed), kind));
    }
    Map<Pair, Set<String>> first = compare.play(pairs);
    if (!first.isEmpty()) System.out.println("Again, those with faults:");
    Map<Pair, Set<String>> again = compare.play(first.keySet());
    again.forEach((pair, faults) -> faults.retainAll(first.get(pair)));
    again.values().removeIf(Set::isEmpty);
    System.out.println("Faults that recurred: " + (again.isEmpty() ? "none" : again));
    System.exit(again.isEmpty() ? 0 : 1);
  }

  /** Returns the pairs that had faults, with the names of those. */
  private Map<Pair, Set<String>> play(Collection<Pair> pairs) throws Exception {
    CountDownLatch ready = new CountDownLatch(pairs.size());
    Map<Pair, Future<Set<String>>> playing = new LinkedHashMap<>();
    for (Pair pair : pairs) playing.put(pair, Wait.background(() -> play(pair.seed, pair.kind, ready)));
    Map<Pair, Set<String>> faults = new LinkedHashMap<>();
    for (Pair pair : pairs) faults.put(pair, playing.get(pair).get());
    faults.values().removeIf(Set::isEmpty);
    return faults;
  }

  private Set<String> play(long seed, Server.Kind kind, CountDownLatch ready) throws Exception {
    Script script = new Script(seed, length);
    try (Server server = new Server(kind, Edge.LEAF, Edge.ORIGIN);
        Run plain = new Run(seed, script, server, null);
        Run fulmar = new Run(seed, script, server, Files.createTempDirectory(folder, "state"))) {
      // A virtual machine that is starting would slow the runs that have begun.
      ready.countDown();
      if (!ready.await(GRACE_MILLIS, TimeUnit.MILLISECONDS)) throw new IOException("another run did not start");
      long start = System.nanoTime();
      Future<Map<String, Outcome>> before = plain.begin();
      Future<Map<String, Outcome>> after = fulmar.begin();
      for (Script.Event event : script.events(Script.Trouble.RESTART)) {
        Script.await(start, event.from());
        server.restart();
      }
      long limit = length + GRACE_MILLIS;
      return judge("seed " + seed + ", " + kind, script, before.get(limit, TimeUnit.MILLISECONDS), after.get(limit, TimeUnit.MILLISECONDS));
    }
  }

  private Set<String> judge(String title, Script script, Map<String, Outcome> plain, Map<String, Outcome> fulmar) {
    Map<String, String> faults = new LinkedHashMap<>();
    Map<String, String> slowness = timed ? faults : new LinkedHashMap<>();
    List<String> both = new ArrayList<>();
    plain.forEach((name, before) -> {
      Outcome after = fulmar.get(name);
      String story = before + " plainly, and " + after + " with Fulmar";
      if (Boolean.getBoolean("apps.verbose")) System.out.println(title + ": " + name + ": " + story);
      if (before.worked() && !after.worked()) faults.put(name, story);
      if (!before.worked() || !after.worked()) return;
      both.add(name);
      if (after.millis > before.millis * 1.2 + 1000) slowness.put(name, story);
    });
    long overHttp3 = fulmar.values().stream().filter(outcome -> outcome.text.equals("h3")).count();
    if (overHttp3 == 0) faults.put("protocol", "no call used HTTP/3");
    long before = median(plain, both);
    long after = median(fulmar, both);
    if (after > before * 1.05) slowness.put("median", "it is over 5% slower");

    List<String> report = new ArrayList<>();
    report.add("%s: %d calls, %d on HTTP/3; failed %d plainly and %d with Fulmar; median %d and %d ms"
        .formatted(title, plain.size(), overHttp3, failures(plain), failures(fulmar), before, after));
    faults.forEach((name, story) -> report.add("  FAULT " + name + ": " + story));
    if (!timed) slowness.forEach((name, story) -> report.add("  slow " + name + ": " + story));
    if (report.size() > 1) report.add("  with " + String.join(" ", script.link) + " " + script.events);
    System.out.println(String.join("\n", report));
    return faults.keySet();
  }

  private static long failures(Map<String, Outcome> run) {
    return run.values().stream().filter(outcome -> !outcome.worked()).count();
  }

  private static long median(Map<String, Outcome> run, List<String> names) {
    return names.stream().mapToLong(name -> run.get(name).millis).sorted().skip(names.size() / 2).findFirst().orElse(0);
  }

  /** An {@link App} behind a link of its own, ready to begin. */
  private final class Run implements AutoCloseable {
    private final Process process;
    private final BufferedReader lines;

    Run(long seed, Script script, Server server, Path state) throws IOException {
      List<String> command = new ArrayList<>(List.of(System.getProperty("fulmar.binary", "fulmar"), "lab", "run", "--forward", "" + server.port));
      command.addAll(script.link);
      command.addAll(List.of("--", "java", "-XX:TieredStopAtLevel=1", "-XX:+UseSerialGC", "-cp", System.getProperty("java.class.path"),
          App.class.getName(), "" + seed, "" + length, "https://edge.test:" + server.port + backend,
          Server.temporary(Edge.ROOT.certificatePem()).toString()));
      if (state != null) command.add(state.toString());
      process = new ProcessBuilder(command).redirectError(ProcessBuilder.Redirect.INHERIT).start();
      Runtime.getRuntime().addShutdownHook(new Thread(this::close));
      lines = process.inputReader();
      if (!"ready".equals(lines.readLine())) throw new IOException("the app did not start");
    }

    Future<Map<String, Outcome>> begin() throws IOException {
      process.getOutputStream().close();
      return Wait.background(() -> {
        Map<String, Outcome> outcomes = new LinkedHashMap<>();
        for (String line; (line = lines.readLine()) != null; ) {
          String[] words = line.split(" ", 3);
          outcomes.put(words[0], new Outcome(Long.parseLong(words[1]), words[2]));
        }
        if (process.waitFor() != 0) throw new IOException("the app ended with status " + process.exitValue());
        return outcomes;
      });
    }

    @Override
    public void close() {
      process.destroy();
    }
  }
}
