package dev.fulmar.demo;

import android.app.Activity;
import android.graphics.Bitmap;
import android.graphics.BitmapFactory;
import android.widget.ImageView;
import android.widget.LinearLayout;
import android.widget.TextView;
import dev.fulmar.Fulmar;
import dev.fulmar.RequestRecord;
import java.io.IOException;
import java.util.List;
import okhttp3.Call;
import okhttp3.Callback;
import okhttp3.HttpUrl;
import okhttp3.OkHttpClient;
import okhttp3.Protocol;
import okhttp3.Request;
import okhttp3.Response;

/** One load of the images, with each one's time and protocol. It makes new connections, as each column must. */
final class Column extends LinearLayout {
  private static final long MAX_IMAGE_BYTES = 16 << 20;
  private static final int THUMBNAIL_DP = 96;

  private final Activity activity;
  private final List<HttpUrl> urls;
  private final int thumbnailPixels;
  private final TextView summary;
  Fulmar fulmar;
  private OkHttpClient client;
  private Runnable whenDone;
  private long started;
  private int ended;
  private int shown;
  private boolean stopped;

  Column(Activity activity, String title, List<HttpUrl> urls) {
    super(activity);
    this.activity = activity;
    this.urls = urls;
    thumbnailPixels = Math.round(THUMBNAIL_DP * getResources().getDisplayMetrics().density);
    setOrientation(VERTICAL);
    line().setText(title);
    summary = line();
    summary.setLines(2);
  }

  /** With null settings, OkHttp works alone. */
  void load(Fulmar.Builder settings, Runnable whenDone) {
    this.whenDone = whenDone;
    summary.setText("Loading…");
    started = System.nanoTime();
    OkHttpClient.Builder builder = new OkHttpClient.Builder();
    if (settings != null) {
      fulmar = settings.requestListener(record -> record.getRequest().tag(Cell.class).showRoute(record)).build();
      builder.addInterceptor(fulmar.interceptor());
    }
    client = builder.build();
    client.dispatcher().setMaxRequestsPerHost(16);
    for (HttpUrl url : urls) {
      Cell cell = new Cell();
      client.newCall(new Request.Builder().url(url).tag(Cell.class, cell).build()).enqueue(cell);
    }
  }

  void stop() {
    stopped = true;
    if (client == null) return;
    client.dispatcher().cancelAll();
    // Closing waits for the network, which the main thread must not.
    client.dispatcher().executorService().execute(() -> {
      if (fulmar != null) fulmar.close();
      client.connectionPool().evictAll();
    });
  }

  private void finish(long millis) {
    summary.setText(shown + " of " + urls.size() + " in " + millis + " ms");
    if (fulmar != null && !fulmar.isActive()) summary.append("\nOff: " + fulmar.whyOff());
    whenDone.run();
  }

  private TextView line() {
    TextView line = new TextView(activity);
    addView(line);
    return line;
  }

  private final class Cell implements Callback {
    private final ImageView image = new ImageView(activity);
    private final TextView caption;
    private final TextView route;

    Cell() {
      addView(image, thumbnailPixels, thumbnailPixels);
      caption = line();
      route = line();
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
      activity.runOnUiThread(() -> {
        if (stopped) return;
        caption.setText(words);
        if (bitmap != null) {
          image.setImageBitmap(bitmap);
          shown++;
        }
        if (++ended == urls.size()) finish(millis);
      });
    }

    void showRoute(RequestRecord record) {
      String cellular = record.getMeteredBytes() > 0 ? ", " + record.getMeteredBytes() / 1000 + " KB on cellular" : "";
      activity.runOnUiThread(() -> route.setText((record.isRelayed() ? "relayed" : "direct") + cellular));
    }
  }

  private long millis() {
    return (System.nanoTime() - started) / 1_000_000;
  }

  private Bitmap thumbnail(byte[] bytes) {
    BitmapFactory.Options options = new BitmapFactory.Options();
    options.inJustDecodeBounds = true;
    BitmapFactory.decodeByteArray(bytes, 0, bytes.length, options);
    options.inSampleSize = Math.max(1, Math.max(options.outWidth, options.outHeight) / thumbnailPixels);
    options.inJustDecodeBounds = false;
    return BitmapFactory.decodeByteArray(bytes, 0, bytes.length, options);
  }
}
