import dev.fulmar.Fulmar;
import java.io.IOException;
import okhttp3.HttpUrl;
import okhttp3.OkHttpClient;
import okhttp3.Request;
import okhttp3.Response;

public final class Fetch {
  public static void main(String[] args) throws IOException {
    HttpUrl url = HttpUrl.get(args[0]);
    try (Fulmar fulmar = new Fulmar.Builder().hint(url.host(), url.port()).build()) {
      OkHttpClient client = new OkHttpClient.Builder().addInterceptor(fulmar.interceptor()).build();
      try (Response response = client.newCall(new Request.Builder().url(url).build()).execute()) {
        System.out.println(response.protocol() + " " + response.code() + " " + response.body().string());
      }
    }
  }
}
