package suite.rig;

import static org.junit.Assert.assertEquals;

import java.util.List;
import org.junit.After;
import org.junit.Before;
import org.junit.runner.RunWith;
import org.junit.runners.Parameterized;

/**
 * Each test runs twice with the same assertions: on plain OkHttp, and with the interceptor. Every
 * response must have come over HTTP/2 in the first run, and over HTTP/3 in the second.
 */
@RunWith(Parameterized.class)
public abstract class Behaviour extends Rig {
  @Parameterized.Parameter public String protocol;

  @Parameterized.Parameters(name = "{0}")
  public static List<String> protocols() {
    return List.of("h2", "h3");
  }

  @Before
  public void setUp() {
    if (protocol.equals("h3")) use(hinted());
  }

  @After
  public void checkProtocols() {
    for (String seen : List.copyOf(events.protocols)) assertEquals(protocol, seen);
  }

  /** For a request that is OkHttp's alone in both runs. */
  protected void expectOnly(String other) {
    assertEquals(List.of(other), events.protocols.stream().distinct().toList());
    events.protocols.clear();
  }
}
