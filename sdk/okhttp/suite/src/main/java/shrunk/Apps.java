package shrunk;

import dev.fulmar.Fulmar;
import dev.fulmar.FulmarAndroid;
import java.io.IOException;
import okhttp3.OkHttpClient;
import okhttp3.Request;

/** The least app without Fulmar and with it. What R8 leaves of each is compared. */
public final class Apps {
  private Apps() {}

  public static String without(String url) throws IOException {
    return fetch(new OkHttpClient.Builder(), url);
  }

  public static String with(android.content.Context context, String url) throws IOException {
    Fulmar fulmar = FulmarAndroid.create(context);
    return fetch(new OkHttpClient.Builder().addInterceptor(fulmar.interceptor()), url);
  }

  private static String fetch(OkHttpClient.Builder builder, String url) throws IOException {
    return builder.build().newCall(new Request.Builder().url(url).build()).execute().body().string();
  }
}
