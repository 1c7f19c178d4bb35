package dev.fulmar.demo;

import static org.junit.Assert.assertEquals;
import static org.junit.Assert.assertNotNull;
import static org.junit.Assert.assertTrue;

import android.view.View;
import android.widget.ImageView;
import android.widget.LinearLayout;
import android.widget.Switch;
import android.widget.TextView;
import org.junit.After;
import org.junit.Before;
import org.junit.Rule;
import org.junit.Test;
import org.junit.runner.RunWith;
import org.robolectric.Robolectric;
import org.robolectric.RobolectricTestRunner;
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
  public void theSwitchChoosesTheProtocolAndEachRowSaysHowItWent() throws Exception {
    for (String protocol : new String[] {"h3", "h2"}) {
      this.<Switch>view("fulmar").setChecked(protocol.equals("h3"));
      load(site.url("a.png") + "\r\n\r\n " + site.url("absent.png"));
      Site.await(() -> summary().matches("1 of 2 images in \\d+ ms"));
      assertNotNull(((ImageView) row(0).getChildAt(0)).getDrawable());
      assertTrue(caption(0), caption(0).matches("\\d+ ms, " + protocol));
      assertEquals("HTTP 404", caption(1));
    }
  }

  @Test
  public void aBadLineIsNamed() {
    load(site.url("a.png") + "\nftp://example.com/");
    assertEquals("Line 2 is not an http or https URL", summary());
    load("");
    assertEquals("Enter 1 to 200 URLs", summary());
  }

  private void load(String addresses) {
    this.<TextView>view("addresses").setText(addresses);
    view("load").performClick();
  }

  private String summary() {
    return this.<TextView>view("summary").getText().toString();
  }

  private LinearLayout row(int index) {
    return (LinearLayout) this.<LinearLayout>view("rows").getChildAt(index);
  }

  private String caption(int index) {
    return ((TextView) row(index).getChildAt(1)).getText().toString();
  }

  private <T extends View> T view(String tag) {
    return screen.get().getWindow().getDecorView().findViewWithTag(tag);
  }
}
