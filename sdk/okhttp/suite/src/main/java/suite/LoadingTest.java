package suite;

import static org.junit.Assert.assertEquals;
import static org.junit.Assert.assertFalse;
import static org.junit.Assert.assertThrows;
import static org.junit.Assert.assertTrue;

import dev.fulmar.Fulmar;
import java.io.ByteArrayInputStream;
import java.io.IOException;
import java.io.InputStream;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.Arrays;
import java.util.List;
import java.util.concurrent.Callable;
import java.util.concurrent.CopyOnWriteArrayList;
import java.util.concurrent.ExecutionException;
import java.util.concurrent.Future;
import java.util.concurrent.atomic.AtomicInteger;
import java.util.concurrent.atomic.AtomicReference;
import java.util.logging.Logger;
import okio.ByteString;
import org.junit.After;
import org.junit.Before;
import org.junit.Test;
import suite.rig.Rig;

/** Finding the native library. Each {@link Launch} has Fulmar's classes afresh, as a new process would. */
public class LoadingTest extends Rig {
  private static final String NAME = System.mapLibraryName("fulmar_jni");
  private static final String KILL = "{\"version\": 1, \"kill\"\n: true}";
  private static final String LIVE = "{\"version\": 1, \"salt\": \"\\\"kill\\\": true\"}";
  private static final Logger LOGGER = Logger.getLogger("dev.fulmar");
  private static byte[] packedLibrary;
  private final List<String> log = new CopyOnWriteArrayList<>();
  private final AtomicInteger libraryReads = new AtomicInteger();
  private volatile Runnable onLibraryRead = () -> {};

  @Before
  public void listen() {
    LOGGER.setFilter(record -> !log.add(record.getMessage()));
  }

  @After
  public void stopListening() {
    LOGGER.setFilter(null);
  }

  @Test
  public void withoutTheLibraryCallsUseTcpAtTheCostOfOneLine() throws Exception {
    try (App app = launch(null, true)) {
      assertEquals("h2 h2", app.fetch() + " " + app.fetch());
      assertEquals("NO_LIBRARY", app.whyOff());
    }
    expectOneLine("native library can't be loaded");
  }

  @Test
  public void aLibraryForAnotherCpuIsAsGoodAsNone() throws Exception {
    byte[] foreign = library().clone();
    // The CPU's field in ELF, and in Mach-O.
    foreign[NAME.endsWith(".so") ? 18 : 4] = 2;
    try (App app = launch(foreign, true)) {
      assertEquals("h2 h2", app.fetch() + " " + app.fetch());
    }
    expectOneLine("native library can't be loaded");
  }

  @Test
  public void anOkHttpWithOtherInsidesIsLeftAlone() throws Exception {
    try (App app = launch(library(), true, "okhttp3.internal.connection.ExchangeFinder")) {
      assertEquals("h2 UNKNOWN_OKHTTP", app.fetch() + " " + app.whyOff());
    }
    expectOneLine("ExchangeFinder");
  }

  @Test
  public void nothingIsLoadedWhileSwitchedOffFromTheStart() throws Exception {
    try (App app = launch(library(), false)) {
      assertEquals("h2", app.fetch());
      assertEquals(0, libraryReads.get());
      app.enable();
      assertEquals("h3", app.fetch());
    }
  }

  @Test
  public void aStoredKillKeepsTheLibraryFromLoadingUntilItIsLifted() throws Exception {
    try (App app = launch(library(), true)) {
      app.setPolicy(KILL);
    }
    libraryReads.set(0);
    try (App app = launch(library(), true)) {
      assertEquals("h2", app.fetch());
      assertEquals(0, libraryReads.get());
      expectOneLine("the policy says kill");
      assertEquals("KILLED", app.whyOff());
      app.setPolicy(LIVE);
      assertEquals("h3 null", app.fetch() + " " + app.whyOff());
    }
  }

  @Test
  public void aPolicySetWhileSwitchedOffIsKept() throws Exception {
    for (String policy : List.of(KILL, LIVE)) {
      try (App app = launch(library(), false)) {
        app.setPolicy(policy);
      }
      assertEquals(0, libraryReads.get());
      try (App app = launch(library(), true)) {
        assertEquals(policy.equals(KILL) ? "h2" : "h3", app.fetch());
      }
    }
  }

  @Test
  public void aTruncatedKillIsObeyedAndLeavesTheAcceptedPolicy() throws Exception {
    try (App app = launch(library(), true)) {
      app.setPolicy(KILL);
    }
    try (App app = launch(library(), false)) {
      app.setPolicy("{\"version\": 1, \"kill\": true, \"sa");
    }
    try (App app = launch(library(), true)) {
      assertEquals("h2 KILLED", app.fetch() + " " + app.whyOff());
      // This loads the library, which refuses both documents and falls back on the accepted one.
      assertThrows(IllegalArgumentException.class, () -> app.setPolicy("{}"));
      assertEquals("h2", app.fetch());
    }
    libraryReads.set(0);
    try (App app = launch(library(), true)) {
      assertEquals("h2 KILLED", app.fetch() + " " + app.whyOff());
      assertEquals(0, libraryReads.get());
    }
  }

  @Test
  public void aBadPolicyLiftsNoKill() throws Exception {
    try (App app = launch(library(), false)) {
      app.setPolicy(KILL);
      app.setPolicy("<html>sign in to this Wi-Fi</html>");
    }
    try (App app = launch(library(), true)) {
      assertEquals("h2", app.fetch());
    }
    libraryReads.set(0);
    try (App app = launch(library(), true)) {
      assertEquals("h2", app.fetch());
      assertEquals(0, libraryReads.get());
      assertThrows(IllegalArgumentException.class, () -> app.setPolicy("{}"));
      assertEquals("h2", app.fetch());
    }
  }

  @Test
  public void aDownloadedLibraryIsStoredReadOnlyAndLoadedOffTheCallingThread() throws Exception {
    byte[] library = library();
    Thread caller = Thread.currentThread();
    try (App app = launch(null, true)) {
      assertEquals("h2", app.fetch());
      app.install(() -> Thread.currentThread() == caller ? null : new ByteArrayInputStream(library)).get();
      assertEquals("h3", app.fetch());
      app.install(() -> {
        throw new AssertionError("downloaded twice");
      }).get();
    }
    assertEquals(List.of(NAME), List.of(stored().getParent().toFile().list()));
    assertFalse(Files.getPosixFilePermissions(stored()).toString().contains("WRITE"));
  }

  @Test
  public void aWrongOrCutDownloadIsDiscarded() throws Exception {
    byte[] library = library();
    try (App app = launch(null, true)) {
      List<Callable<InputStream>> downloads = List.of(
          () -> new ByteArrayInputStream(library, 0, library.length - 1),
          () -> new ByteArrayInputStream("<html>sign in to this Wi-Fi</html>".getBytes()),
          () -> {
            throw new IOException("offline");
          });
      for (var download : downloads) {
        assertTrue(assertThrows(ExecutionException.class, app.install(download)::get).getCause() instanceof IOException);
        assertEquals(0, stored().getParent().toFile().list().length);
      }
      assertEquals("h2", app.fetch());
    }
  }

  @Test
  public void aStoredLibraryIsCheckedAtEachLaunch() throws Exception {
    Files.createDirectories(stored().getParent());
    Files.write(stored(), Arrays.copyOf(library(), 100_000));
    try (App app = launch(null, true)) {
      assertEquals("h2", app.fetch());
    }
    assertFalse(Files.exists(stored()));
    Files.write(stored(), library());
    try (App app = launch(null, true)) {
      assertEquals("h3", app.fetch());
    }
  }

  @Test
  public void runsThatAreKilledInALongPollAreNotHeldAgainstIt() throws Exception {
    for (int run = 0; run < 4; run++) {
      // What the file holds at some moment is what a death then would leave.
      AtomicReference<String> left = new AtomicReference<>();
      try (App app = launch(library(), true)) {
        assertEquals("h3", app.fetch(serve(visit -> {
          Thread.sleep(300);
          left.set(strikes());
          visit.reply(200, "");
        })));
      }
      dieLeaving(left.get());
    }
  }

  @Test
  public void threeRunsThatDieWhileItLoadsSwitchItOff() throws Exception {
    Path strikes = strikesFile();
    for (int run = 0; run < 3; run++) {
      AtomicReference<String> left = new AtomicReference<>();
      onLibraryRead = () -> left.set(strikes());
      try (App app = launch(library(), true)) {
        assertEquals("h3", app.fetch());
      }
      dieLeaving(left.get());
    }
    libraryReads.set(0);
    try (App app = launch(library(), true)) {
      assertEquals("h2 CRASHED", app.fetch() + " " + app.whyOff());
    }
    assertEquals(0, libraryReads.get());
    expectOneLine("crashed 3 times");

    Files.writeString(strikes, Files.readString(strikes).replaceFirst("\\d+\n", "1000\n"));
    try (App app = launch(library(), true)) {
      assertEquals("long ago is forgiven", "h3", app.fetch());
    }
  }

  private Path strikesFile() {
    return folder.getRoot().toPath().resolve("crashes");
  }

  /** The file is a new one, since that run's library is still alive here. */
  private void dieLeaving(String strikes) throws IOException {
    Files.deleteIfExists(strikesFile());
    Files.writeString(strikesFile(), strikes);
  }

  private String strikes() {
    try {
      return Files.readString(strikesFile());
    } catch (IOException e) {
      return "";
    }
  }

  private void expectOneLine(String words) {
    assertEquals(log.toString(), 1, log.size());
    assertTrue(log.get(0), log.get(0).contains(words));
  }

  private Path stored() {
    return folder.getRoot().toPath().resolve("lib").resolve(NAME);
  }

  /** One copy for all launches, since each one's class loader holds on to it. */
  private static synchronized byte[] library() throws IOException {
    if (packedLibrary != null) return packedLibrary;
    String system = (System.getProperty("os.name") + "-" + System.getProperty("os.arch")).replace(" ", "");
    try (InputStream in = Fulmar.class.getResourceAsStream("native/" + system + "/" + NAME)) {
      packedLibrary = in.readAllBytes();
      return packedLibrary;
    }
  }

  /** Starts an app whose jar holds {@code packed} as its library, and that lacks the {@code hidden} classes. */
  private App launch(byte[] packed, boolean enabled, String... hidden) throws Exception {
    ClassLoader parent = getClass().getClassLoader();
    ClassLoader process = new ClassLoader(parent) {
      @Override
      protected synchronized Class<?> loadClass(String name, boolean resolve) throws ClassNotFoundException {
        if (List.of(hidden).contains(name)) throw new ClassNotFoundException(name);
        if (!name.startsWith("dev.fulmar.") && !name.equals(Launch.class.getName())) return parent.loadClass(name);
        if (findLoadedClass(name) != null) return findLoadedClass(name);
        try (InputStream in = parent.getResourceAsStream(name.replace('.', '/') + ".class")) {
          byte[] code = in.readAllBytes();
          return defineClass(name, code, 0, code.length);
        } catch (IOException e) {
          throw new ClassNotFoundException(name, e);
        }
      }

      @Override
      public InputStream getResourceAsStream(String name) {
        libraryReads.incrementAndGet();
        onLibraryRead.run();
        return packed == null ? null : new ByteArrayInputStream(packed);
      }
    };
    String digest = ByteString.of(library()).sha256().hex();
    return (App) process.loadClass(Launch.class.getName()).getConstructors()[0].newInstance(folder.getRoot(), digest, enabled);
  }

  public interface App extends AutoCloseable {
    /** Returns the protocol. */
    String fetch(String url) throws IOException;

    default String fetch() throws IOException {
      return fetch(hello());
    }

    String whyOff();

    void enable();

    void setPolicy(String json);

    Future<?> install(Callable<InputStream> download);
  }
}
