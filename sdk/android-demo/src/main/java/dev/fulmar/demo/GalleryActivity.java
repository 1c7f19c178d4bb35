package dev.fulmar.demo;

import android.app.Activity;
import android.graphics.Bitmap;
import android.graphics.BitmapFactory;
import android.os.Bundle;
import android.text.InputType;
import android.view.Gravity;
import android.view.View;
import android.widget.Button;
import android.widget.EditText;
import android.widget.ImageView;
import android.widget.LinearLayout;
import android.widget.ScrollView;
import android.widget.Switch;
import android.widget.TextView;
import dev.fulmar.Fulmar;
import dev.fulmar.FulmarAndroid;
import java.io.IOException;
import java.util.ArrayList;
import java.util.List;
import okhttp3.Call;
import okhttp3.Callback;
import okhttp3.HttpUrl;
import okhttp3.OkHttpClient;
import okhttp3.Protocol;
import okhttp3.Request;
import okhttp3.Response;

/** Loads a list of images over HTTP/2 or with Fulmar, and shows each one's time and protocol. */
public final class GalleryActivity extends Activity {
  private static final int MAX_IMAGES = 200;
  private static final long MAX_IMAGE_BYTES = 16 << 20;
  private static final int THUMBNAIL_DP = 96;

  private EditText addresses;
  private Switch useFulmar;
  private TextView summary;
  private LinearLayout rows;
  private Load load;

  @Override
  protected void onCreate(Bundle saved) {
    super.onCreate(saved);
    LinearLayout page = new LinearLayout(this);
    page.setOrientation(LinearLayout.VERTICAL);
    page.setPadding(pixels(16), pixels(16), pixels(16), pixels(16));

    addresses = add(page, new EditText(this), "addresses");
    addresses.setHint("Image URLs, one on each line");
    addresses.setInputType(InputType.TYPE_CLASS_TEXT | InputType.TYPE_TEXT_VARIATION_URI | InputType.TYPE_TEXT_FLAG_MULTI_LINE);
    addresses.setMaxLines(6);
    addresses.setText(getPreferences(MODE_PRIVATE).getString("addresses", ""));
    useFulmar = add(page, new Switch(this), "fulmar");
    useFulmar.setText("Fulmar (off: OkHttp's HTTP/2)");
    useFulmar.setChecked(true);
    Button button = add(page, new Button(this), "load");
    button.setText("Load");
    button.setOnClickListener(view -> start());
    summary = add(page, new TextView(this), "summary");
    rows = add(page, new LinearLayout(this), "rows");
    rows.setOrientation(LinearLayout.VERTICAL);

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
    rows.removeAllViews();
    String text = addresses.getText().toString();
    getPreferences(MODE_PRIVATE).edit().putString("addresses", text).apply();
    List<HttpUrl> urls = new ArrayList<>();
    String[] lines = text.replace("\uFEFF", "").split("\n");
    for (int i = 0; i < lines.length; i++) {
      if (lines[i].trim().isEmpty()) continue;
      HttpUrl url = HttpUrl.parse(lines[i].trim());
      if (url == null) {
        summary.setText("Line " + (i + 1) + " is not an http or https URL");
        return;
      }
      urls.add(url);
    }
    if (urls.isEmpty() || urls.size() > MAX_IMAGES) {
      summary.setText("Enter 1 to " + MAX_IMAGES + " URLs");
      return;
    }
    summary.setText("Loading…");
    load = new Load(urls, useFulmar.isChecked());
  }

  private void stop() {
    if (load != null) load.cancel();
    load = null;
  }

  /** Each load has new connections, so that the two ways start level. */
  private final class Load {
    private final long started = System.nanoTime();
    private final Fulmar fulmar;
    private final OkHttpClient client;
    private final int total;
    private int ended;
    private int shown;

    Load(List<HttpUrl> urls, boolean withFulmar) {
      Fulmar.Builder builder = FulmarAndroid.builder(GalleryActivity.this).enabled(withFulmar);
      for (HttpUrl url : urls) builder.hint(url.host(), url.port());
      fulmar = builder.build();
      client = new OkHttpClient.Builder().addInterceptor(fulmar.interceptor()).build();
      client.dispatcher().setMaxRequestsPerHost(16);
      total = urls.size();
      for (HttpUrl url : urls) client.newCall(new Request.Builder().url(url).build()).enqueue(new Row());
    }

    void cancel() {
      client.dispatcher().cancelAll();
      // Closing waits for the network, which the main thread must not.
      client.dispatcher().executorService().execute(() -> {
        fulmar.close();
        client.connectionPool().evictAll();
      });
    }

    private final class Row implements Callback {
      private final ImageView image = new ImageView(GalleryActivity.this);
      private final TextView caption = new TextView(GalleryActivity.this);

      Row() {
        LinearLayout row = add(rows, new LinearLayout(GalleryActivity.this), "row");
        row.setGravity(Gravity.CENTER_VERTICAL);
        row.addView(image, pixels(THUMBNAIL_DP), pixels(THUMBNAIL_DP));
        row.addView(caption);
        caption.setPadding(pixels(16), 0, 0, 0);
      }

      @Override
      public void onResponse(Call call, Response response) {
        try (Response open = response) {
          if (!open.isSuccessful()) throw new IOException("HTTP " + open.code());
          if (open.body().source().request(MAX_IMAGE_BYTES + 1)) throw new IOException("Over 16 MB");
          byte[] bytes = open.body().bytes();
          long millis = millis();
          Bitmap bitmap = thumbnail(bytes);
          if (bitmap == null) throw new IOException("Not an image");
          String protocol = open.protocol() == Protocol.QUIC ? "h3" : open.protocol().toString();
          show(bitmap, millis + " ms, " + protocol, millis);
        } catch (IOException e) {
          onFailure(call, e);
        }
      }

      @Override
      public void onFailure(Call call, IOException e) {
        show(null, e.getMessage(), millis());
      }

      private void show(Bitmap bitmap, String words, long millis) {
        runOnUiThread(() -> {
          if (load != Load.this) return;
          caption.setText(words);
          if (bitmap != null) {
            image.setImageBitmap(bitmap);
            shown++;
          }
          if (++ended == total) summary.setText(shown + " of " + total + " images in " + millis + " ms");
        });
      }
    }

    private long millis() {
      return (System.nanoTime() - started) / 1_000_000;
    }
  }

  private Bitmap thumbnail(byte[] bytes) {
    BitmapFactory.Options options = new BitmapFactory.Options();
    options.inJustDecodeBounds = true;
    BitmapFactory.decodeByteArray(bytes, 0, bytes.length, options);
    options.inSampleSize = Math.max(1, Math.max(options.outWidth, options.outHeight) / pixels(THUMBNAIL_DP));
    options.inJustDecodeBounds = false;
    return BitmapFactory.decodeByteArray(bytes, 0, bytes.length, options);
  }

  private int pixels(int dp) {
    return Math.round(dp * getResources().getDisplayMetrics().density);
  }

  private static <T extends View> T add(LinearLayout parent, T view, String tag) {
    view.setTag(tag);
    parent.addView(view);
    return view;
  }
}
