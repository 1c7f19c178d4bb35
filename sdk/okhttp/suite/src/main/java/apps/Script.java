package apps;

import java.util.ArrayList;
import java.util.List;
import java.util.Random;
import java.util.SplittableRandom;

/** What an app does for a while, and what befalls it. The seed and the length decide all of it. Times are in milliseconds. */
final class Script {
  enum Action { FEED, PAUSE, ABANDON, UPLOAD, POLL, STREAM, CANCEL, COLD_START }

  enum Trouble { STALL, OUTAGE, REBIND, NEW_ADDRESS, OFFLINE, RESTART }

  /** {@code amount} runs from 0 to 1, and scales whatever the action has: a size, a count or a wait. */
  record Step(int at, Action action, double amount) {
    int between(int least, int most) {
      return least + (int) (amount * (most - least));
    }
  }

  record Event(int from, int to, Trouble trouble) {}

  /** No step begins this near an event's start or end, where chance would decide its fate. */
  private static final int MARGIN = 400;

  final boolean hinted;
  final List<Step> steps = new ArrayList<>();
  final List<Event> events = new ArrayList<>();
  /** The arguments of {@code fulmar lab run}. */
  final List<String> link = new ArrayList<>();

  Script(long seed, int length) {
    // Neighbouring seeds would otherwise begin alike.
    Random random = new Random(new SplittableRandom(seed).nextLong());
    hinted = random.nextBoolean();
    link.addAll(List.of("--seed", "" + seed, "--down", random.nextInt(3, 13) + "mbit", "--up", random.nextInt(1, 4) + "mbit",
        "--rtt", random.nextInt(30, 200) + "ms", "--loss", pick(random, "0%", "0%", "0.5%", "2%")));

    for (int at = random.nextInt(2000, 5000); at < length - 4000; ) {
      Event event = event(at, pick(random, Trouble.values()), random.nextInt(1000, 3000));
      if (event != null) events.add(event);
      at += 4000 + random.nextInt(length / 4);
    }

    steps.add(new Step(0, Action.FEED, 0));
    for (int at = 1000; at < length; ) {
      Action action = random.nextInt(3) == 0 ? pick(random, Action.FEED, Action.UPLOAD) : pick(random, Action.values());
      if (isClear(at)) steps.add(new Step(at, action, random.nextDouble()));
      // The long gaps are idleness, either side of the 30 s after which connections end.
      at += length > 60_000 && random.nextInt(25) == 0 ? random.nextInt(20_000, 40_000) : random.nextInt(200, 2000);
    }
  }

  /** Null for a second one of what the link can do only once. */
  private Event event(int at, Trouble trouble, int span) {
    switch (trouble) {
      case STALL, OUTAGE -> link.addAll(List.of(trouble == Trouble.STALL ? "--stall" : "--outage", at + "ms.." + (at + span) + "ms"));
      case REBIND, NEW_ADDRESS -> {
        String flag = trouble == Trouble.REBIND ? "--rebind" : "--change-address";
        if (link.contains(flag)) return null;
        link.addAll(List.of(flag, at + "ms"));
        return new Event(at, at, trouble);
      }
      case RESTART -> {
        return new Event(at, at + MARGIN, trouble);
      }
      case OFFLINE -> {}
    }
    return new Event(at, at + span, trouble);
  }

  private boolean isClear(int at) {
    return events.stream().allMatch(event -> Math.abs(at - event.from) > MARGIN && Math.abs(at - event.to) > MARGIN);
  }

  /** What best explains the fate of a call that ran between these times. */
  String circumstance(int began, int ended) {
    for (int i = events.size() - 1; i >= 0; i--) {
      Event event = events.get(i);
      // A connection that is left dead shows it only when it is next used.
      int after = event.trouble == Trouble.RESTART || event.trouble == Trouble.NEW_ADDRESS ? 10_000 : 1000;
      if (event.from <= ended && began <= event.to + after) return event.trouble.name();
    }
    boolean cold = steps.stream().anyMatch(step -> (step.at == 0 || step.action == Action.COLD_START) && step.at <= began && began < step.at + 3000);
    return cold ? "launch" : "no trouble";
  }

  List<Event> events(Trouble trouble) {
    return events.stream().filter(event -> event.trouble == trouble).toList();
  }

  /** Waits until {@code at}, on a clock that began at {@code startNanos}. */
  static void await(long startNanos, int at) throws InterruptedException {
    Thread.sleep(Math.max(0, at - (System.nanoTime() - startNanos) / 1_000_000));
  }

  @SafeVarargs
  private static <T> T pick(Random random, T... choices) {
    return choices[random.nextInt(choices.length)];
  }
}
