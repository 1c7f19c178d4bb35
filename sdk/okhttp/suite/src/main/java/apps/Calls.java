package apps;

import java.util.LinkedHashMap;
import java.util.Map;

/** How the calls of one run went, by their names, and where that is worse than another run of the same script. */
record Calls(Map<String, Outcome> all) {
  record Outcome(long millis, String text) {
    boolean worked() {
      return !text.startsWith("failed");
    }

    @Override
    public String toString() {
      return millis + " ms (" + text + ")";
    }
  }

  enum Fault {
    FAILS("a call fails"),
    /** As intended, though a plain call on an open connection may wait for the route to return. */
    FAILS_OFFLINE("a call fails at once with no route"),
    SLOW("a call is slow"),
    MEDIAN("the median is over 5% slower"),
    NO_HTTP3("no call used HTTP/3 or the relay");

    final String words;

    Fault(String words) {
      this.words = words;
    }
  }

  Map<String, Fault> faultsBeside(Calls other) {
    Map<String, Fault> faults = new LinkedHashMap<>();
    other.all.forEach((name, theirs) -> {
      Outcome ours = all.get(name);
      if (theirs.worked() && !ours.worked()) {
        faults.put(name, ours.millis < 1000 && ours.text.contains("Network is unreachable") ? Fault.FAILS_OFFLINE : Fault.FAILS);
      } else if (theirs.worked() && ours.millis > theirs.millis * 1.2 + 1000) {
        faults.put(name, Fault.SLOW);
      }
    });
    if (median(other) > other.median(this) * 1.05) faults.put("median", Fault.MEDIAN);
    return faults;
  }

  /** Of the calls that worked in both runs. */
  long median(Calls other) {
    long[] times = all.keySet().stream().filter(name -> all.get(name).worked() && other.all.get(name).worked())
        .mapToLong(name -> all.get(name).millis).sorted().toArray();
    return times.length == 0 ? 0 : times[times.length / 2];
  }

  long failures() {
    return all.values().stream().filter(outcome -> !outcome.worked()).count();
  }

  long overHttp3() {
    return all.values().stream().filter(outcome -> outcome.text.equals("h3") || outcome.text.equals("relayed")).count();
  }
}
