package suite;

import static org.junit.Assert.assertEquals;
import static org.junit.Assert.assertTrue;

import dev.fulmar.internal.Native;
import java.io.IOException;
import java.util.ArrayList;
import java.util.List;
import java.util.concurrent.Future;
import okhttp3.Call;
import okhttp3.EventListener;
import okhttp3.Response;
import org.junit.Test;
import suite.rig.Events;
import suite.rig.Rig;
import suite.rig.Wait;

/** It has a virtual machine to itself, whose heap is fixed and touched, so that growth is native. */
public class LeakTest extends Rig {
  private static final int REQUESTS = Integer.getInteger("leak.requests", 100_000);
  private static final int THREADS = 8;

  @Test
  public void referencesThreadsAndMemoryStayFlat() throws Exception {
    use(hinted());
    change(client.newBuilder().eventListener(EventListener.NONE));
    String url = hello();
    get(url);
    int objects = Native.liveObjects();

    churn(url, REQUESTS / 4, objects);
    long memory = residentKilobytes();
    churn(url, REQUESTS * 3 / 4, objects);
    long growth = residentKilobytes() - memory;
    System.out.println("resident memory grew by " + growth + " kB over the last " + REQUESTS * 3 / 4 + " requests");
    // The least that a request can leak, its exchange, is over 500 bytes: 37 MB in all.
    assertTrue(growth + " kB", growth < 16_000);
    Wait.until("only the network's thread and the reaper are left", () ->
        Thread.getAllStackTraces().keySet().stream().filter(thread -> thread.getName().startsWith("Fulmar")).count() == 2);

    fulmar.close();
    Wait.until("closing frees the rest", () -> Native.liveObjects() == 0);
  }

  @Test
  public void aClientForEachCallLeaksNothing() throws IOException {
    use(hinted());
    String url = hello();
    for (int i = 0; i < 60; i++) {
      plain().addInterceptor(fulmar.interceptor()).build().newCall(to(url).build()).execute().body().string();
    }
    Wait.until("old clients are let go", () -> Native.liveObjects() < 40);
    fulmar.close();
    Wait.until("closing frees the rest", () -> Native.liveObjects() == 0);
  }

  private void churn(String url, int requests, int objects) throws Exception {
    List<Future<?>> threads = new ArrayList<>();
    for (int t = 0; t < THREADS; t++) {
      threads.add(Wait.background(() -> {
        for (int i = 0; i < requests / THREADS; i++) {
          Call call = client.newCall(to(url).build());
          Response response = call.execute();
          assertEquals("h3", Events.name(response.protocol()));
          switch (i % 10) {
            case 0 -> call.cancel();
            case 1 -> response.close();
            case 2 -> assertEquals("it is never closed", 200, response.code());
            default -> assertEquals("hello", response.body().string());
          }
        }
        return null;
      }));
    }
    for (Future<?> thread : threads) thread.get();
    Wait.until("handles and references are freed", () -> {
      System.gc();
      return Native.liveObjects() <= objects;
    });
  }

  private static long residentKilobytes() throws IOException {
    Process ps = new ProcessBuilder("ps", "-o", "rss=", "-p", "" + ProcessHandle.current().pid()).start();
    return Long.parseLong(new String(ps.getInputStream().readAllBytes()).trim());
  }
}
