package dev.fulmar.demo;

import static org.junit.Assert.assertEquals;
import static org.junit.Assert.assertTrue;
import static org.robolectric.Shadows.shadowOf;

import android.Manifest;
import android.app.Application;
import android.content.Intent;
import android.net.ConnectivityManager;
import android.net.LinkProperties;
import android.net.Network;
import android.net.NetworkCapabilities;
import dev.fulmar.Fulmar;
import dev.fulmar.FulmarAndroid;
import dev.fulmar.Multipath;
import java.io.File;
import java.security.cert.X509Certificate;
import java.util.Arrays;
import java.util.List;
import java.util.concurrent.CopyOnWriteArrayList;
import javax.net.ssl.X509TrustManager;
import okhttp3.OkHttpClient;
import okhttp3.Protocol;
import org.junit.After;
import org.junit.Rule;
import org.junit.Test;
import org.junit.runner.RunWith;
import org.robolectric.RobolectricTestRunner;
import org.robolectric.RuntimeEnvironment;
import org.robolectric.annotation.Config;
import org.robolectric.annotation.Implementation;
import org.robolectric.annotation.Implements;
import org.robolectric.shadows.ShadowConnectivityManager;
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
  public void stateIsKeptOutOfBackups() throws Exception {
    start();
    site.awaitHttp3(client);
    Site.await(new File(app.getNoBackupFilesDir(), "fulmar/state.json")::isFile);
  }

  @Test
  public void theConnectionMovesWithTheDefaultNetwork() throws Exception {
    start();
    site.awaitHttp3(client);
    join(1, NetworkCapabilities.TRANSPORT_WIFI);
    site.awaitHttp3(client);
    assertTrue(lastRecord(), lastRecord().contains("\"network\":\"wifi\""));
    join(2, NetworkCapabilities.TRANSPORT_CELLULAR);
    site.awaitHttp3(client);
    assertTrue(lastRecord(), lastRecord().contains("\"network\":\"cellular\""));
  }

  @Test
  @Config(shadows = Refusing.class)
  public void aSystemThatThrowsCostsNoMoreThanThatPieceOfNews() throws Exception {
    Refusing.refuses = true;
    start();
    site.awaitHttp3(client);
    join(1, NetworkCapabilities.TRANSPORT_WIFI);
    Refusing.refuses = false;
    join(2, NetworkCapabilities.TRANSPORT_ETHERNET);
    site.awaitHttp3(client);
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
    site.awaitHttp3(client);
    site.awaitHttp3(client);
    assertTrue(lastRecord(), lastRecord().contains("\"handshake_ms\":null"));
    shadowOf(networks).setRestrictBackgroundStatus(ConnectivityManager.RESTRICT_BACKGROUND_STATUS_ENABLED);
    app.sendBroadcast(new Intent(ConnectivityManager.ACTION_RESTRICT_BACKGROUND_CHANGED));
    Site.await(() -> site.fetch(client) == Protocol.QUIC && !lastRecord().contains("\"handshake_ms\":null"));
  }

  @Test
  public void multipathNeedsThePermissionAndLeavesCellularAloneWhileWifiWorks() throws Exception {
    useWifi();
    for (String mode : Arrays.asList("null", "\"handover\"")) {
      if (fulmar != null) fulmar.close();
      fulmar = FulmarAndroid.builder(app).hint("localhost", site.port).multipath(Multipath.HANDOVER, 1 << 20).build();
      client = new OkHttpClient.Builder().addInterceptor(fulmar.interceptor()).build();
      site.awaitHttp3(client);
      assertTrue(lastRecord(), lastRecord().contains("\"multipath\":" + mode));
      shadowOf(app).grantPermissions(Manifest.permission.CHANGE_NETWORK_STATE);
    }
    Site.await(() -> shadowOf(networks).getNetworkCallbacks().size() == 1);
    assertEquals(0, fulmar.meteredBytes());
  }

  @Test
  public void theTrustManagerIsAskedThroughAndroidsOwnExtensionsWithTheHost() throws Exception {
    start();
    ByHost manager = new ByHost();
    client = client.newBuilder().sslSocketFactory(client.sslSocketFactory(), manager).build();
    site.awaitHttp3(client);
    assertEquals("localhost true", manager.asked.get(0));
  }

  /** Like Android's own, once an app's network security configuration names a domain. */
  public static final class ByHost implements X509TrustManager {
    final List<String> asked = new CopyOnWriteArrayList<>();

    public List<X509Certificate> checkServerTrusted(X509Certificate[] chain, String type, String host) {
      String callers = Arrays.toString(new Throwable().getStackTrace());
      if (callers.contains("ChainCheck")) asked.add(host + " " + callers.contains("android.net.http.X509TrustManagerExtensions"));
      return Arrays.asList(chain);
    }

    @Override public void checkServerTrusted(X509Certificate[] chain, String type) { throw new AssertionError("no host"); }
    @Override public void checkClientTrusted(X509Certificate[] chain, String type) { throw new AssertionError(); }
    @Override public X509Certificate[] getAcceptedIssuers() { return new X509Certificate[0]; }
  }

  private void start() {
    fulmar = FulmarAndroid.builder(app).hint("localhost", site.port).build();
    client = new OkHttpClient.Builder().addInterceptor(fulmar.interceptor()).build();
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

  static void useWifi() {
    ConnectivityManager networks = RuntimeEnvironment.getApplication().getSystemService(ConnectivityManager.class);
    shadowOf(networks).setNetworkCapabilities(networks.getActiveNetwork(), capabilities(NetworkCapabilities.TRANSPORT_WIFI));
  }

  private static NetworkCapabilities capabilities(int transport) {
    NetworkCapabilities capabilities = ShadowNetworkCapabilities.newInstance();
    shadowOf(capabilities).addTransportType(transport);
    return capabilities;
  }
}
