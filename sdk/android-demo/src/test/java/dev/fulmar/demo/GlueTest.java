package dev.fulmar.demo;

import static android.app.ApplicationExitInfo.REASON_CRASH_NATIVE;
import static android.app.ApplicationExitInfo.REASON_LOW_MEMORY;
import static android.app.ApplicationExitInfo.REASON_USER_REQUESTED;
import static org.junit.Assert.assertEquals;
import static org.junit.Assert.assertFalse;
import static org.junit.Assert.assertTrue;
import static org.robolectric.Shadows.shadowOf;

import android.Manifest;
import android.app.ActivityManager;
import android.app.Application;
import android.content.Intent;
import android.net.ConnectivityManager;
import android.net.LinkProperties;
import android.net.Network;
import android.net.NetworkCapabilities;
import dev.fulmar.Fulmar;
import dev.fulmar.FulmarAndroid;
import dev.fulmar.Multipath;
import java.io.ByteArrayInputStream;
import java.io.File;
import java.io.IOException;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.Arrays;
import java.util.List;
import okhttp3.OkHttpClient;
import okhttp3.Request;
import okhttp3.Response;
import okio.Buffer;
import org.junit.After;
import org.junit.Rule;
import org.junit.Test;
import org.junit.runner.RunWith;
import org.robolectric.RobolectricTestRunner;
import org.robolectric.RuntimeEnvironment;
import org.robolectric.annotation.Config;
import org.robolectric.annotation.Implementation;
import org.robolectric.annotation.Implements;
import org.robolectric.shadows.ShadowActivityManager.ApplicationExitInfoBuilder;
import org.robolectric.shadows.ShadowConnectivityManager;
import org.robolectric.shadows.ShadowNetwork;
import org.robolectric.shadows.ShadowNetworkCapabilities;

/** What {@link FulmarAndroid} adds. */
@RunWith(RobolectricTestRunner.class)
public class GlueTest {
  private static final String OURS = "/data/app/demo/base.apk!libfulmar_jni.so";
  private static final String THEIRS = "/data/app/demo/lib/arm64/libplayer.so";

  @Rule public final Site site = new Site();
  private final Application app = RuntimeEnvironment.getApplication();
  private final ConnectivityManager networks = app.getSystemService(ConnectivityManager.class);
  private Fulmar fulmar;
  private OkHttpClient client;

  @After
  public void close() {
    fulmar.close();
    assertEquals(0, shadowOf(networks).getNetworkCallbacks().size());
  }

  @Test
  public void stateIsKeptOutOfBackups() throws IOException {
    start();
    assertEquals("h3", fetch());
    assertTrue(new File(app.getNoBackupFilesDir(), "fulmar/state.json").isFile());
  }

  @Test
  public void theConnectionMovesWithTheDefaultNetwork() throws IOException {
    start();
    fetch();
    join(1, NetworkCapabilities.TRANSPORT_WIFI);
    assertEquals("h3", fetch());
    assertTrue(lastRecord(), lastRecord().contains("\"network\":\"wifi\""));
    join(2, NetworkCapabilities.TRANSPORT_CELLULAR);
    assertEquals("h3", fetch());
    assertTrue(lastRecord(), lastRecord().contains("\"network\":\"cellular\""));
  }

  @Test
  @Config(shadows = Refusing.class)
  public void aSystemThatThrowsCostsNoMoreThanThatPieceOfNews() throws IOException {
    Refusing.refuses = true;
    start();
    assertEquals("h3", fetch());
    join(1, NetworkCapabilities.TRANSPORT_WIFI);
    Refusing.refuses = false;
    join(2, NetworkCapabilities.TRANSPORT_ETHERNET);
    assertEquals("h3", fetch());
    assertTrue(lastRecord(), lastRecord().contains("\"network\":\"ethernet\""));
  }

  @Implements(ConnectivityManager.class)
  public static class Refusing extends ShadowConnectivityManager {
    static volatile boolean refuses;

    @Implementation
    @Override
    protected NetworkCapabilities getNetworkCapabilities(Network network) {
      throw new SecurityException("Package android does not belong to 10123");
    }

    @Implementation
    @Override
    protected int getRestrictBackgroundStatus() {
      if (refuses) throw new SecurityException();
      return super.getRestrictBackgroundStatus();
    }
  }

  /** Data saver is fixed when a connection is made, so a new connection shows that it was heard. */
  @Test
  public void dataSaverIsHonouredOnAMeteredNetwork() throws Exception {
    shadowOf(networks).setNetworkCapabilities(networks.getActiveNetwork(), capabilities(NetworkCapabilities.TRANSPORT_CELLULAR));
    start();
    fetch();
    fetch();
    assertTrue(lastRecord(), lastRecord().contains("\"handshake_ms\":null"));
    shadowOf(networks).setRestrictBackgroundStatus(ConnectivityManager.RESTRICT_BACKGROUND_STATUS_ENABLED);
    app.sendBroadcast(new Intent(ConnectivityManager.ACTION_RESTRICT_BACKGROUND_CHANGED));
    Site.await(() -> fetch().equals("h3") && !lastRecord().contains("\"handshake_ms\":null"));
  }

  @Test
  public void multipathNeedsThePermissionAndLeavesCellularAloneWhileWifiWorks() throws Exception {
    shadowOf(networks).setNetworkCapabilities(networks.getActiveNetwork(), capabilities(NetworkCapabilities.TRANSPORT_WIFI));
    for (String mode : List.of("null", "\"handover\"")) {
      if (fulmar != null) fulmar.close();
      fulmar = FulmarAndroid.builder(app).hint("localhost", site.port).multipath(Multipath.HANDOVER, 1 << 20).build();
      client = new OkHttpClient.Builder().addInterceptor(fulmar.interceptor()).build();
      Site.await(() -> fetch().equals("h3"));
      assertTrue(lastRecord(), lastRecord().contains("\"multipath\":" + mode));
      shadowOf(app).grantPermissions(Manifest.permission.CHANGE_NETWORK_STATE);
    }
    Site.await(() -> shadowOf(networks).getNetworkCallbacks().size() == 1);
    assertEquals(0, fulmar.meteredBytes());
  }

  @Test
  public void threeCrashesInTheLibrarySwitchItOffHoweverLaterRunsEnd() throws IOException {
    threeExits(REASON_CRASH_NATIVE, tombstone(OURS, THEIRS));
    assertEquals("h2", launchAndFetch());
    threeExits(REASON_USER_REQUESTED, null);
    assertEquals("h2", launchAndFetch());
    assertFalse(fulmar.isActive());
  }

  @Test
  public void anotherLibrarysCrashesDoNotCountEvenWhileOursWasAtWork() throws IOException {
    threeExits(REASON_CRASH_NATIVE, tombstone(THEIRS, OURS));
    leaveThreeMarks();
    assertEquals("h3", launchAndFetch());
  }

  @Test
  public void crashesWithNoUsableReportCountOnlyIfTheyLeftTheMark() throws IOException {
    byte[] whole = tombstone(OURS, THEIRS);
    for (byte[] report : Arrays.asList(null, "----- pid 7 at noon -----".getBytes(), Arrays.copyOf(whole, whole.length - 1))) {
      threeExits(REASON_CRASH_NATIVE, report);
      assertEquals("h3", launchAndFetch());
    }
    threeExits(REASON_CRASH_NATIVE, null);
    leaveThreeMarks();
    assertEquals("h2", launchAndFetch());
  }

  @Test
  public void runsThatTheSystemKilledDoNotCount() throws IOException {
    threeExits(REASON_LOW_MEMORY, null);
    leaveThreeMarks();
    assertEquals("h3", launchAndFetch());
  }

  private void threeExits(int reason, byte[] report) {
    for (int run = 0; run < 3; run++) {
      shadowOf(app.getSystemService(ActivityManager.class)).addApplicationExitInfo(
          ApplicationExitInfoBuilder.newBuilder().setPid(run + 1).setProcessName(Application.getProcessName()).setReason(reason)
              .setTraceInputStream(report == null ? null : new ByteArrayInputStream(report))
              .setTimestamp(System.currentTimeMillis()).build());
    }
  }

  private void leaveThreeMarks() throws IOException {
    Path folder = Files.createDirectories(app.getNoBackupFilesDir().toPath().resolve("fulmar"));
    Files.writeString(folder.resolve("crashes"), "1 0.1.0 3 " + System.currentTimeMillis() + "\n");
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

  private String launchAndFetch() throws IOException {
    if (fulmar != null) fulmar.close();
    start();
    return fetch();
  }

  private void start() {
    fulmar = FulmarAndroid.builder(app).hint("localhost", site.port).build();
    client = new OkHttpClient.Builder().addInterceptor(fulmar.interceptor()).build();
  }

  private String fetch() throws IOException {
    try (Response response = client.newCall(new Request.Builder().url(site.url("a.png")).build()).execute()) {
      response.body().bytes();
      return response.protocol().toString();
    }
  }

  private String lastRecord() {
    List<String> records = fulmar.recentRecords();
    return records.get(records.size() - 1);
  }

  private void join(int id, int transport) {
    Network network = ShadowNetwork.newInstance(id);
    for (ConnectivityManager.NetworkCallback callback : shadowOf(networks).getNetworkCallbacks()) {
      callback.onAvailable(network);
      callback.onCapabilitiesChanged(network, capabilities(transport));
      callback.onLinkPropertiesChanged(network, new LinkProperties());
    }
  }

  private static NetworkCapabilities capabilities(int transport) {
    NetworkCapabilities capabilities = ShadowNetworkCapabilities.newInstance();
    shadowOf(capabilities).addTransportType(transport);
    return capabilities;
  }
}
