package suite;

import static org.junit.Assert.assertEquals;
import static org.junit.Assert.assertTrue;

import dev.fulmar.Fulmar;
import dev.fulmar.Labels;
import java.io.File;
import java.nio.file.Files;
import java.util.ArrayList;
import java.util.Collections;
import java.util.List;
import java.util.Map;
import java.util.concurrent.CopyOnWriteArrayList;
import org.junit.Test;
import recipes.RecipesKt;
import suite.rig.Rig;
import suite.rig.Wait;

/** The rollout of docs/recipes.md, from the policy to the report. */
public class RolloutTest extends Rig {
  @Test
  public void theReportComparesTheArmsForEachCarrier() throws Exception {
    List<String> records = new CopyOnWriteArrayList<>();
    List<String> arms = new ArrayList<>();
    // Each instance is a new install, which the policy deals at random. The report needs about 20 in each arm.
    while (Math.min(Collections.frequency(arms, "tcp"), Collections.frequency(arms, "http3")) < 32) {
      try (Fulmar install = RecipesKt.rollout(hinted(), records::add)) {
        // Asked while the library still loads.
        String arm = install.arm("edge.test");
        Labels own = new Labels(Map.of("screen", "feed"));
        for (String carrier : List.of("00101", "00102")) {
          RecipesKt.labelled(client, install, () -> carrier).newCall(to(hello()).tag(Labels.class, own).build()).execute().body().string();
        }
        arms.add(arm);
        assertTrue("an arm stays empty", arms.size() < 200);
        Wait.until("the records are there", () -> records.size() == 2 * arms.size());
        assertEquals(Collections.nCopies(2, arm.equals("tcp") ? "h2" : "h3"), events.protocols);
        events.protocols.clear();
        // An install starts with no connection.
        client.connectionPool().evictAll();
      }
    }

    for (String record : records) assertTrue(record, record.contains("\"screen\":\"feed\""));

    File file = Files.write(folder.newFile().toPath(), records).toFile();
    Process report = new ProcessBuilder(System.getProperty("fulmar.binary"), "report", file.getPath(), "--by", "carrier").start();
    String text = new String(report.getInputStream().readAllBytes());
    assertEquals(0, report.waitFor());
    for (String word : List.of("http3", "carrier", "00101", "00102")) assertTrue(text, text.contains(word));
  }
}
