package apps;

import java.util.Map;
import java.util.TreeMap;

/** Faults by kind over many scripts. What two plain runs show between them is the doing of chance and the machine. */
final class Survey {
  private static final String ROW = "%-48s %18s %18s %18s%n";

  private final Map<String, int[]> counts = new TreeMap<>();
  private int scripts;
  private int calls;

  synchronized void add(Script script, Calls plain, Calls fulmar, Calls control) {
    scripts++;
    calls += plain.all().size();
    if (fulmar.overHttp3() == 0) counts.computeIfAbsent(Calls.Fault.NO_HTTP3.words, any -> new int[3])[0]++;
    count(script, fulmar, plain, 0);
    count(script, control, plain, 1);
    count(script, plain, fulmar, 2);
  }

  private void count(Script script, Calls run, Calls other, int column) {
    run.faultsBeside(other).forEach((name, fault) -> {
      String kind = fault.words;
      if (fault == Calls.Fault.FAILS || fault == Calls.Fault.SLOW) {
        int began = Integer.parseInt(name.split("[@/]")[1]);
        kind += ": " + script.circumstance(began, began + (int) run.all().get(name).millis());
      }
      counts.computeIfAbsent(kind, any -> new int[3])[column]++;
    });
  }

  @Override
  public synchronized String toString() {
    StringBuilder table = new StringBuilder(
        ROW.formatted(scripts + " scripts, " + calls + " calls", "Fulmar vs plain", "plain vs plain", "plain vs Fulmar"));
    counts.forEach((kind, row) -> table.append(ROW.formatted(kind, row[0], row[1], row[2])));
    return table.toString();
  }
}
