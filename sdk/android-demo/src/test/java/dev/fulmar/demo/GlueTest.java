package dev.fulmar.demo;

import static org.junit.Assert.assertEquals;
import static org.junit.Assert.assertFalse;
import static org.junit.Assert.assertTrue;
import static org.robolectric.Shadows.shadowOf;

import android.app.ActivityManager;
import android.app.Application;
import android.app.ApplicationExitInfo;
import android.content.Intent;
import android.net.ConnectivityManager;
import android.net.LinkProperties;
import android.net.Network;
import android.net.NetworkCapabilities;
import dev.fulmar.Fulmar;
import dev.fulmar.FulmarAndroid;
import java.io.File;
import java.io.IOException;
import java.util.List;
import okhttp3.OkHttpClient;
import okhttp3.Request;
import okhttp3.Response;
import org.junit.After;
import org.junit.Rule;
import org.junit.Test;
import org.junit.runner.RunWith;
import org.robolectric.RobolectricTestRunner;
import org.robolectric.RuntimeEnvironment;
import org.robolectric.shadows.ShadowActivityManager.ApplicationExitInfoBuilder;
import org.robolectric.shadows.ShadowNetwork;
import org.robolectric.shadows.ShadowNetworkCapabilities;

/** What {@link FulmarAndroid} adds. */
@RunWith(RobolectricTestRunner.class)
public class GlueTest {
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
  public void threeNativeCrashesInARowSwitchItOff() throws IOException {
    for (int pid = 1; pid <= 3; pid++) {
      shadowOf(app.getSystemService(ActivityManager.class)).addApplicationExitInfo(
          ApplicationExitInfoBuilder.newBuilder().setPid(pid).setReason(ApplicationExitInfo.REASON_CRASH_NATIVE)
              .setTimestamp(System.currentTimeMillis()).build());
    }
    start();
    assertEquals("h2", fetch());
    assertFalse(fulmar.isActive());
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
