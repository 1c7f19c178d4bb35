package suite;

import static org.junit.Assert.assertEquals;
import static org.junit.Assert.assertTrue;

import coil3.Image;
import coil3.ImageLoader;
import coil3.PlatformContext;
import coil3.decode.DecodeResult;
import coil3.decode.Decoder;
import coil3.disk.DiskCache;
import coil3.request.ImageRequest;
import coil3.request.ImageResult;
import coil3.request.SuccessResult;
import java.io.IOException;
import java.io.UncheckedIOException;
import java.util.List;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.atomic.AtomicReference;
import kotlin.coroutines.EmptyCoroutineContext;
import kotlinx.coroutines.BuildersKt;
import okhttp3.RequestBody;
import okhttp3.ResponseBody;
import okio.ByteString;
import org.junit.Test;
import recipes.RecipesKt;
import retrofit2.http.Body;
import retrofit2.http.GET;
import retrofit2.http.POST;
import retrofit2.http.Query;
import retrofit2.http.Streaming;
import suite.rig.Behaviour;

/** Libraries that are built on OkHttp, set up as in docs/recipes.md. */
public class LibraryTest extends Behaviour {
  public interface Api {
    @POST("notes")
    CompletableFuture<ResponseBody> add(@Query("by") String author, @Body RequestBody note);

    @Streaming
    @GET("film")
    retrofit2.Call<ResponseBody> film();
  }

  @Test
  public void retrofitPostsAsynchronously() throws Exception {
    Api api = api(serve(visit -> visit.reply(200, visit.target.split("\\?")[1] + " " + visit.body().readUtf8())));
    assertEquals("by=me note", api.add("me", body("note")).get().string());
    assertEquals(List.of(protocol), events.protocols);
  }

  @Test
  public void retrofitStreamsADownloadAndReadsAnError() throws IOException {
    assertEquals(noise(900_000), api(serve(file(noise(900_000)))).film().execute().body().byteString());
    assertEquals("gone", api(serve(visit -> visit.reply(410, "gone"))).film().execute().errorBody().string());
    assertEquals(List.of(protocol, protocol), events.protocols);
  }

  /** Coil's own decoder needs Skia's native library, so this one only keeps the bytes. */
  @Test
  public void coilLoadsAnImage() throws Exception {
    ByteString picture = noise(45_000);
    AtomicReference<ByteString> decoded = new AtomicReference<>();
    Decoder.Factory decoders = (fetched, options, loader) -> continuation -> {
      try {
        decoded.set(fetched.getSource().source().readByteString());
      } catch (IOException e) {
        throw new UncheckedIOException(e);
      }
      return new DecodeResult(new Blank(), false);
    };
    ImageLoader coil = RecipesKt.imageLoader(PlatformContext.INSTANCE, client).newBuilder().diskCache((DiskCache) null).build();
    ImageRequest request = new ImageRequest.Builder(PlatformContext.INSTANCE).data(serve(file(picture))).decoderFactory(decoders).build();
    ImageResult result = BuildersKt.runBlocking(EmptyCoroutineContext.INSTANCE, (scope, next) -> coil.execute(request, next));
    assertTrue(result.toString(), result instanceof SuccessResult);
    assertEquals(picture, decoded.get());
    assertEquals(List.of(protocol), events.protocols);
    coil.shutdown();
  }

  private Api api(String url) {
    return RecipesKt.retrofit(client, url + "/").create(Api.class);
  }

  private static final class Blank implements Image {
    @Override public long getSize() { return 4; }
    @Override public int getWidth() { return 1; }
    @Override public int getHeight() { return 1; }
    @Override public boolean getShareable() { return true; }
    @Override public void draw(org.jetbrains.skia.Canvas canvas) {}
  }
}
