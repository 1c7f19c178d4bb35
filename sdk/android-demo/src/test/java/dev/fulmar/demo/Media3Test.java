package dev.fulmar.demo;

import static org.junit.Assert.assertEquals;
import static org.junit.Assert.assertNull;

import android.content.Context;
import androidx.media3.common.MediaItem;
import androidx.media3.datasource.DataSource;
import androidx.media3.datasource.DefaultDataSource;
import androidx.media3.datasource.okhttp.OkHttpDataSource;
import androidx.media3.exoplayer.ExoPlayer;
import androidx.media3.exoplayer.source.DefaultMediaSourceFactory;
import dev.fulmar.Fulmar;
import dev.fulmar.FulmarAndroid;
import dev.fulmar.RequestRecord;
import java.util.concurrent.atomic.AtomicReference;
import okhttp3.OkHttpClient;
import okio.Buffer;
import okio.ByteString;
import org.junit.Rule;
import org.junit.Test;
import org.junit.runner.RunWith;
import org.robolectric.RobolectricTestRunner;
import org.robolectric.RuntimeEnvironment;
import org.robolectric.annotation.Config;

@RunWith(RobolectricTestRunner.class)
@Config(sdk = 37)
public class Media3Test {
  private static final int RATE = 8000;
  private static final int SECONDS = 5;

  @Rule public final Site site = new Site();

  // scripts/test-okhttp compares docs/recipes.md with this.
  static ExoPlayer player(Context context, OkHttpClient client) {
    DataSource.Factory sources = new DefaultDataSource.Factory(context, new OkHttpDataSource.Factory(client));
    return new ExoPlayer.Builder(context).setMediaSourceFactory(new DefaultMediaSourceFactory(sources)).build();
  }

  @Test
  public void aPlayerBuffersAWholeSoundOverHttp3() throws Exception {
    Context context = RuntimeEnvironment.getApplication();
    ByteString sound = silence();
    site.put("a.wav", sound);
    AtomicReference<RequestRecord> played = new AtomicReference<>();
    Fulmar.RequestListener listener = record -> {
      if (record.getRequest().url().encodedPath().equals("/a.wav")) played.set(record);
    };
    try (Fulmar fulmar = FulmarAndroid.builder(context).hint("localhost", site.port).requestListener(listener).build()) {
      OkHttpClient client = new OkHttpClient.Builder().addInterceptor(fulmar.interceptor()).build();
      site.awaitHttp3(client);
      ExoPlayer player = player(context, client);
      player.setMediaItem(MediaItem.fromUri(site.url("a.wav")));
      player.prepare();
      Site.await(() -> player.getPlayerError() != null || (player.getBufferedPosition() == SECONDS * 1000 && played.get() != null));
      assertNull(player.getPlayerError());
      player.release();
      assertEquals("h3 " + sound.size(), played.get().getProtocol() + " " + played.get().getBytesReceived());
    }
  }

  /** A WAV file of 16-bit mono. */
  private static ByteString silence() {
    int bytes = 2 * RATE * SECONDS;
    return new Buffer().writeUtf8("RIFF").writeIntLe(36 + bytes).writeUtf8("WAVEfmt ").writeIntLe(16).writeShortLe(1).writeShortLe(1)
        .writeIntLe(RATE).writeIntLe(2 * RATE).writeShortLe(2).writeShortLe(16)
        .writeUtf8("data").writeIntLe(bytes).write(new byte[bytes]).readByteString();
  }
}
