package dev.fulmar.demo;

import android.app.Activity;
import android.app.Instrumentation;
import android.os.Bundle;

/** Runs the {@link Checks} for {@code adb shell am instrument}, which scripts/self-test-android calls. */
public class SelfTest extends Instrumentation {
  private Bundle arguments;

  @Override
  public void onCreate(Bundle arguments) {
    this.arguments = arguments;
    start();
  }

  @Override
  public void onStart() {
    String total;
    try {
      total = new Checks(getTargetContext(), arguments).run(line -> sendStatus(0, stream(line)));
    } catch (Exception e) {
      total = "The self-test can't start: " + e;
    }
    finish(Activity.RESULT_OK, stream(total));
  }

  private static Bundle stream(String line) {
    Bundle bundle = new Bundle();
    bundle.putString(REPORT_KEY_STREAMRESULT, line + "\n");
    return bundle;
  }
}
