package suite;

import dev.fulmar.Fulmar;
import java.io.File;
import java.io.IOException;
import java.io.InputStream;
import java.util.concurrent.Callable;
import java.util.concurrent.Future;
import okhttp3.OkHttpClient;
import okhttp3.Response;
import suite.rig.Edge;
import suite.rig.Events;
import suite.rig.Rig;

/** An app, as {@link LoadingTest} starts it. */
public final class Launch implements LoadingTest.App {
  private final Fulmar fulmar;
  private final OkHttpClient client;

  public Launch(File state, String digest, boolean enabled) {
    fulmar = new Fulmar.Builder().hint("edge.test", Edge.PORT).stateDirectory(state).libraryDigests(digest).enabled(enabled).build();
    client = Rig.plain().addInterceptor(fulmar.interceptor()).build();
  }

  @Override
  public String fetch(String url) throws IOException {
    try (Response response = client.newCall(Rig.to(url).build()).execute()) {
      return Events.name(response.protocol());
    } finally {
      client.connectionPool().evictAll();
    }
  }

  @Override public void setPolicy(String json) { fulmar.setPolicy(json); }
  @Override public String whyOff() { return String.valueOf(fulmar.whyOff()); }
  @Override public void enable() { fulmar.setEnabled(true); }
  @Override public Future<?> install(Callable<InputStream> download) { return fulmar.installLibrary(download); }
  @Override public void close() { fulmar.close(); }
}
