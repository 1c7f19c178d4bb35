package dev.fulmar.demo;

import static org.junit.Assert.assertEquals;
import static org.junit.Assert.assertNotNull;
import static org.junit.Assert.assertTrue;
import static org.robolectric.Shadows.shadowOf;

import android.Manifest;
import android.view.View;
import android.view.ViewGroup;
import android.widget.ImageView;
import android.widget.Spinner;
import android.widget.TextView;
import java.util.ArrayList;
import java.util.List;
import org.junit.After;
import org.junit.Before;
import org.junit.Rule;
import org.junit.Test;
import org.junit.runner.RunWith;
import org.robolectric.Robolectric;
import org.robolectric.RobolectricTestRunner;
import org.robolectric.RuntimeEnvironment;
import org.robolectric.android.controller.ActivityController;

@RunWith(RobolectricTestRunner.class)
public class GalleryTest {
  @Rule public final Site site = new Site();
  private ActivityController<GalleryActivity> screen;

  @Before
  public void open() {
    screen = Robolectric.buildActivity(GalleryActivity.class).setup();
  }

  @After
  public void leave() {
    screen.close();
  }

  @Test
  public void theColumnsShowTheTwoProtocolsAndHowEachImageWent() throws Exception {
    type("addresses", site.url("a.png") + "\r\n\r\n " + site.url("absent.png"));
    loadUntil("With Fulmar/1 of 2 in N ms/N ms, h3/direct/HTTP 404/direct");
    assertEquals("OkHttp alone/1 of 2 in N ms/N ms, h2//HTTP 404/", words(0));
    for (int side = 0; side < 2; side++) assertNotNull(((ImageView) column(side).getChildAt(2)).getDrawable());
  }

  @Test
  public void aRelayCarriesFulmarsColumn() throws Exception {
    type("relay", "https://localhost:" + site.startEdge("--relay", "localhost:" + site.port, "--relay", "127.0.0.1:" + site.port));
    type("addresses", site.url("a.png"));
    loadUntil("With Fulmar/1 of 1 in N ms/N ms, h2/relayed");
  }

  @Test
  public void theChoiceOfPathsReachesFulmar() throws Exception {
    GlueTest.useWifi();
    shadowOf(RuntimeEnvironment.getApplication()).grantPermissions(Manifest.permission.CHANGE_NETWORK_STATE);
    this.<Spinner>view("paths").setSelection(2);
    type("addresses", site.url("a.png"));
    loadUntil("With Fulmar/1 of 1 in N ms/N ms, h3/direct");
    String record = column(1).fulmar.recentRecords().get(0);
    assertTrue(record, record.contains("\"multipath\":\"interactive\""));
  }

  @Test
  public void badInputIsNamed() {
    assertEquals("Enter 1 to 200 URLs", problem());
    type("addresses", site.url("a.png") + "\nftp://example.com/");
    assertEquals("Line 2 is not an http or https URL", problem());
    type("addresses", site.url("a.png"));
    type("relay", "localhost");
    assertEquals("a relay's URL is https://HOST or https://HOST:PORT", problem());
  }

  /** On a busy machine a load may fairly go over TCP, so it gets more than one. */
  private void loadUntil(String expected) throws Exception {
    for (int loads = 0; loads == 0 || (loads < 10 && !words(1).equals(expected)); loads++) {
      view("load").performClick();
      Site.await(() -> words(1).matches("With Fulmar/\\d of [^/]+(/[^/]+)+"));
    }
    assertEquals(expected, words(1));
  }

  private String problem() {
    view("load").performClick();
    return this.<TextView>view("problem").getText().toString();
  }

  private void type(String field, String text) {
    this.<TextView>view(field).setText(text);
  }

  private Column column(int side) {
    return (Column) this.<ViewGroup>view("columns").getChildAt(side);
  }

  private String words(int side) {
    List<CharSequence> lines = new ArrayList<>();
    for (int i = 0; i < column(side).getChildCount(); i++) {
      if (column(side).getChildAt(i) instanceof TextView) lines.add(((TextView) column(side).getChildAt(i)).getText());
    }
    return String.join("/", lines).replaceAll("\\d+ ms", "N ms");
  }

  private <T extends View> T view(String tag) {
    return screen.get().getWindow().getDecorView().findViewWithTag(tag);
  }
}
