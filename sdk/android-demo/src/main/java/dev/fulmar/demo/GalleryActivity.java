package dev.fulmar.demo;

import android.app.Activity;
import android.os.Bundle;
import android.text.InputType;
import android.view.View;
import android.view.ViewGroup.LayoutParams;
import android.widget.ArrayAdapter;
import android.widget.Button;
import android.widget.EditText;
import android.widget.LinearLayout;
import android.widget.ScrollView;
import android.widget.Spinner;
import android.widget.TextView;
import dev.fulmar.Fulmar;
import dev.fulmar.FulmarAndroid;
import dev.fulmar.Multipath;
import java.util.ArrayList;
import java.util.List;
import okhttp3.HttpUrl;

/** Loads a list of images with OkHttp alone and then with Fulmar, and shows the two side by side. */
public final class GalleryActivity extends Activity {
  private static final int MAX_IMAGES = 200;
  private static final long CELLULAR_BYTES_A_LOAD = 20 << 20;
  /** After the first, in the order of {@link Multipath}. */
  private static final String[] PATHS = {"One path", "Two paths: handover", "Two paths: interactive", "Two paths: aggregate"};

  private EditText addresses;
  private EditText relay;
  private EditText token;
  private Spinner paths;
  private TextView problem;
  private LinearLayout columns;

  @Override
  protected void onCreate(Bundle saved) {
    super.onCreate(saved);
    LinearLayout page = new LinearLayout(this);
    page.setOrientation(LinearLayout.VERTICAL);
    int margin = Math.round(16 * getResources().getDisplayMetrics().density);
    page.setPadding(margin, margin, margin, margin);

    addresses = field(page, "addresses", "Image URLs, one on each line", InputType.TYPE_TEXT_FLAG_MULTI_LINE);
    addresses.setMaxLines(6);
    relay = field(page, "relay", "A relay for them, as https://HOST:PORT (optional)", 0);
    token = field(page, "token", "The relay's token (optional)", 0);
    paths = add(page, new Spinner(this), "paths");
    paths.setAdapter(new ArrayAdapter<>(this, android.R.layout.simple_spinner_dropdown_item, PATHS));
    Button button = add(page, new Button(this), "load");
    button.setText("Load");
    button.setOnClickListener(view -> start());
    problem = add(page, new TextView(this), "problem");
    columns = add(page, new LinearLayout(this), "columns");

    ScrollView scroll = new ScrollView(this);
    scroll.setFitsSystemWindows(true);
    scroll.addView(page);
    setContentView(scroll);
  }

  @Override
  protected void onDestroy() {
    stop();
    super.onDestroy();
  }

  private void start() {
    stop();
    for (EditText field : new EditText[] {addresses, relay}) {
      getPreferences(MODE_PRIVATE).edit().putString((String) field.getTag(), field.getText().toString()).apply();
    }
    try {
      List<HttpUrl> urls = urls();
      Fulmar.Builder settings = settings(urls);
      Column plain = column("OkHttp alone", urls);
      Column ours = column("With Fulmar", urls);
      // One after the other, so that they don't share the link. The first also warms the radio and the caches.
      plain.load(null, () -> ours.load(settings, () -> {}));
      problem.setText("");
    } catch (IllegalArgumentException e) {
      problem.setText(e.getMessage());
    }
  }

  private void stop() {
    for (int i = 0; i < columns.getChildCount(); i++) ((Column) columns.getChildAt(i)).stop();
    columns.removeAllViews();
  }

  private List<HttpUrl> urls() {
    List<HttpUrl> urls = new ArrayList<>();
    String[] lines = addresses.getText().toString().replace("\uFEFF", "").split("\n");
    for (int i = 0; i < lines.length; i++) {
      if (lines[i].trim().isEmpty()) continue;
      HttpUrl url = HttpUrl.parse(lines[i].trim());
      if (url == null) throw new IllegalArgumentException("Line " + (i + 1) + " is not an http or https URL");
      urls.add(url);
    }
    if (urls.isEmpty() || urls.size() > MAX_IMAGES) throw new IllegalArgumentException("Enter 1 to " + MAX_IMAGES + " URLs");
    return urls;
  }

  private Fulmar.Builder settings(List<HttpUrl> urls) {
    Fulmar.Builder builder = FulmarAndroid.builder(this);
    // A host that is hinted is never relayed.
    if (text(relay).isEmpty()) {
      for (HttpUrl url : urls) builder.hint(url.host(), url.port());
    } else {
      builder.relay(text(relay), "*");
      if (!text(token).isEmpty()) builder.relayToken(text(token));
    }
    int mode = paths.getSelectedItemPosition();
    return mode > 0 ? builder.multipath(Multipath.values()[mode - 1], CELLULAR_BYTES_A_LOAD) : builder;
  }

  private Column column(String title, List<HttpUrl> urls) {
    Column column = new Column(this, title, urls);
    columns.addView(column, new LinearLayout.LayoutParams(0, LayoutParams.WRAP_CONTENT, 1));
    return column;
  }

  private EditText field(LinearLayout page, String name, String hint, int flags) {
    EditText field = add(page, new EditText(this), name);
    field.setHint(hint);
    field.setInputType(InputType.TYPE_CLASS_TEXT | InputType.TYPE_TEXT_VARIATION_URI | flags);
    field.setText(getPreferences(MODE_PRIVATE).getString(name, ""));
    return field;
  }

  private static String text(EditText field) {
    return field.getText().toString().trim();
  }

  private static <T extends View> T add(LinearLayout parent, T view, String tag) {
    view.setTag(tag);
    parent.addView(view);
    return view;
  }
}
