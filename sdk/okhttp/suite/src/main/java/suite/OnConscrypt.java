package suite;

import static org.junit.Assert.assertEquals;
import static org.junit.Assert.assertTrue;

import java.io.IOException;
import java.security.Security;
import java.util.List;
import javax.net.ssl.SSLSocket;
import org.conscrypt.Conscrypt;
import org.junit.Test;
import org.junit.runner.JUnitCore;
import suite.rig.Rig;

/** Runs tests with Android's TLS provider in the JDK's place. */
public final class OnConscrypt {
  private OnConscrypt() {}

  public static void main(String[] classes) {
    Security.insertProviderAt(Conscrypt.newProviderBuilder().provideTrustManager(true).build(), 1);
    JUnitCore.main(classes);
  }

  public static class InUseTest extends Rig {
    @Test
    public void conscryptMakesTheSocketsAndJudgesBothProtocols() throws IOException {
      assertTrue(Conscrypt.isConscrypt(client.x509TrustManager()));
      client.newBuilder().addNetworkInterceptor(chain -> {
        assertTrue(Conscrypt.isConscrypt((SSLSocket) chain.connection().socket()));
        return chain.proceed(chain.request());
      }).build().newCall(to(hello()).build()).execute().close();
      use(hinted());
      get(hello());
      assertEquals(List.of("h2", "h3"), events.protocols);
    }
  }
}
