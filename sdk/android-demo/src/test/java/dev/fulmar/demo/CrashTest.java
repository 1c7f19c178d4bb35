package dev.fulmar.demo;

import static android.app.ApplicationExitInfo.REASON_CRASH_NATIVE;
import static android.app.ApplicationExitInfo.REASON_LOW_MEMORY;
import static android.app.ApplicationExitInfo.REASON_USER_REQUESTED;
import static org.junit.Assert.assertEquals;
import static org.robolectric.Shadows.shadowOf;

import android.app.ActivityManager;
import android.app.Application;
import dev.fulmar.Bypass;
import dev.fulmar.Fulmar;
import dev.fulmar.FulmarAndroid;
import java.io.ByteArrayInputStream;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.Arrays;
import okhttp3.OkHttpClient;
import okhttp3.Protocol;
import okio.Buffer;
import org.junit.Rule;
import org.junit.Test;
import org.junit.runner.RunWith;
import org.robolectric.RobolectricTestRunner;
import org.robolectric.RuntimeEnvironment;
import org.robolectric.annotation.Config;
import org.robolectric.shadows.ShadowActivityManager.ApplicationExitInfoBuilder;

/** Whose crash it was, by the system's account of the last runs. These tests write that account themselves. */
@RunWith(RobolectricTestRunner.class)
@Config(sdk = 37)
public class CrashTest {
  private static final String OURS = "/data/app/demo/base.apk!libfulmar_jni.so";
  private static final String THEIRS = "/data/app/demo/lib/arm64/libplayer.so";

  @Rule public final Site site = new Site();
  private final Application app = RuntimeEnvironment.getApplication();

  @Test
  public void threeCrashesInTheLibrarySwitchItOffHoweverLaterRunsEnd() throws Exception {
    threeExits(REASON_CRASH_NATIVE, tombstone(OURS, THEIRS));
    expectOff();
    threeExits(REASON_USER_REQUESTED, null);
    expectOff();
  }

  @Test
  public void anotherLibrarysCrashesDoNotCountEvenWhileOursWasAtWork() throws Exception {
    threeExits(REASON_CRASH_NATIVE, tombstone(THEIRS, OURS));
    leaveThreeMarks();
    expectOn();
  }

  @Test
  public void crashesWithNoUsableReportCountOnlyIfTheyLeftTheMark() throws Exception {
    byte[] whole = tombstone(OURS, THEIRS);
    for (byte[] report : Arrays.asList(null, "----- pid 7 at noon -----".getBytes(), Arrays.copyOf(whole, whole.length - 1))) {
      threeExits(REASON_CRASH_NATIVE, report);
      expectOn();
    }
    threeExits(REASON_CRASH_NATIVE, null);
    leaveThreeMarks();
    expectOff();
  }

  @Test
  public void runsThatTheSystemKilledDoNotCount() throws Exception {
    threeExits(REASON_LOW_MEMORY, null);
    leaveThreeMarks();
    expectOn();
  }

  private void threeExits(int reason, byte[] report) {
    for (int run = 0; run < 3; run++) {
      shadowOf(app.getSystemService(ActivityManager.class)).addApplicationExitInfo(
          ApplicationExitInfoBuilder.newBuilder().setPid(run + 1).setProcessName(Application.getProcessName()).setReason(reason)
              .setTraceInputStream(report == null ? null : new ByteArrayInputStream(report))
              .setTimestamp(System.currentTimeMillis()).build());
    }
  }

  private void leaveThreeMarks() throws Exception {
    Path folder = Files.createDirectories(app.getNoBackupFilesDir().toPath().resolve("fulmar"));
    Files.write(folder.resolve("crashes"), ("1 0.1.0 3 " + System.currentTimeMillis() + "\n").getBytes());
  }

  /** Thread 9 crashed in one library, while thread 8 was in another. */
  private static byte[] tombstone(String crashedIn, String otherIn) {
    Buffer tombstone = field(2, new Buffer().writeUtf8("fingerprint")).writeByte(6 << 3).writeByte(9);
    for (int id : new int[] {8, 9}) {
      Buffer thread = field(4, field(6, new Buffer().writeUtf8("/lib64/libc.so")));
      thread.write(field(4, field(6, new Buffer().writeUtf8(id == 9 ? crashedIn : otherIn))).readByteString());
      Buffer entry = new Buffer().writeByte(1 << 3).writeByte(id).write(field(2, thread).readByteString());
      tombstone.write(field(16, entry).readByteString());
    }
    return tombstone.readByteArray();
  }

  /** A protocol buffer's field of bytes. */
  private static Buffer field(int number, Buffer content) {
    Buffer field = new Buffer();
    for (int varint : new int[] {number << 3 | 2, (int) content.size()}) {
      for (; varint > 127; varint >>= 7) field.writeByte(varint | 128);
      field.writeByte(varint);
    }
    return field.write(content.readByteString());
  }

  private void expectOn() throws Exception {
    try (Fulmar fulmar = FulmarAndroid.builder(app).hint("localhost", site.port).build()) {
      site.awaitHttp3(new OkHttpClient.Builder().addInterceptor(fulmar.interceptor()).build());
    }
  }

  private void expectOff() throws Exception {
    try (Fulmar fulmar = FulmarAndroid.builder(app).hint("localhost", site.port).build()) {
      assertEquals(Protocol.HTTP_2, site.fetch(new OkHttpClient.Builder().addInterceptor(fulmar.interceptor()).build()));
      Site.await(() -> fulmar.whyOff() != Bypass.LOADING);
      assertEquals(Bypass.CRASHED, fulmar.whyOff());
    }
  }
}
