package dev.fulmar.demo;

import static org.junit.Assert.assertEquals;
import static org.junit.Assert.assertTrue;

import android.content.Context;
import android.os.Bundle;
import java.util.Random;
import okio.ByteString;
import org.junit.Before;
import org.junit.Rule;
import org.junit.Test;
import org.junit.runner.RunWith;
import org.robolectric.RobolectricTestRunner;
import org.robolectric.RuntimeEnvironment;

/** The self-test, with the arguments that scripts/self-test-android gives it on a device. */
@RunWith(RobolectricTestRunner.class)
public class SelfTestTest {
  @Rule public final Site site = new Site();
  private final Bundle arguments = new Bundle();

  @Before
  public void setUp() throws Exception {
    byte[] file = new byte[100_000];
    new Random(1).nextBytes(file);
    site.put("file", ByteString.of(file));
    site.distrust();
    GlueTest.useWifi();
    arguments.putString("address", "127.0.0.1");
    arguments.putString("port", "" + site.port);
    arguments.putString("certificate", ByteString.of(site.certificate().getEncoded()).base64());
    arguments.putString("sha256", ByteString.of(file).sha256().hex());
  }

  @Test
  public void itPassesAgainstAnEdge() {
    String printed = run();
    assertTrue(printed, printed.endsWith("\n7 passed, 0 failed\n"));
  }

  @Test
  public void itFailsOnWrongBytes() throws Exception {
    site.put("file", ByteString.encodeUtf8("other"));
    String printed = run();
    assertTrue(printed, printed.contains("FAILED  HTTP/3 carries a download: java.io.IOException: wrong bytes"));
    assertTrue(printed, printed.endsWith("\n2 passed, 5 failed\n"));
  }

  @Test
  public void itNamesAMissingArgument() {
    arguments.remove("port");
    assertEquals("The self-test can't start: java.io.IOException: it needs the argument port\n", run());
  }

  /** Stands in for the system's half of an instrumentation. */
  private String run() {
    StringBuilder printed = new StringBuilder();
    new SelfTest() {
      @Override public void start() { onStart(); }
      @Override public Context getTargetContext() { return RuntimeEnvironment.getApplication(); }
      @Override public void sendStatus(int code, Bundle status) { printed.append(status.getString(REPORT_KEY_STREAMRESULT)); }
      @Override public void finish(int code, Bundle results) { sendStatus(code, results); }
    }.onCreate(arguments);
    return printed.toString();
  }
}
