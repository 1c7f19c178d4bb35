package suite.rig;

import java.io.IOException;
import java.net.InetAddress;
import java.net.InetSocketAddress;
import java.net.Proxy;
import java.util.ArrayList;
import java.util.Collections;
import java.util.List;
import okhttp3.Call;
import okhttp3.Connection;
import okhttp3.EventListener;
import okhttp3.Handshake;
import okhttp3.Protocol;
import okhttp3.Request;
import okhttp3.Response;

/** The names of a client's events, and the protocol of each response that came off the network. */
public final class Events extends EventListener {
  public final List<String> names = Collections.synchronizedList(new ArrayList<>());
  public final List<String> protocols = Collections.synchronizedList(new ArrayList<>());

  public static String name(Protocol protocol) {
    return protocol == Protocol.QUIC ? "h3" : protocol.toString();
  }

  public String last() {
    return names.get(names.size() - 1);
  }

  @Override public void callStart(Call c) { names.add("callStart"); }
  @Override public void dnsStart(Call c, String host) { names.add("dnsStart"); }
  @Override public void dnsEnd(Call c, String host, List<InetAddress> found) { names.add("dnsEnd"); }
  @Override public void connectStart(Call c, InetSocketAddress to, Proxy p) { names.add("connectStart"); }
  @Override public void secureConnectStart(Call c) { names.add("secureConnectStart"); }
  @Override public void secureConnectEnd(Call c, Handshake h) { names.add("secureConnectEnd"); }
  @Override public void connectEnd(Call c, InetSocketAddress to, Proxy p, Protocol over) { names.add("connectEnd"); }
  @Override public void connectionAcquired(Call c, Connection on) { names.add("connectionAcquired"); }
  @Override public void connectionReleased(Call c, Connection on) { names.add("connectionReleased"); }
  @Override public void requestHeadersStart(Call c) { names.add("requestHeadersStart"); }
  @Override public void requestHeadersEnd(Call c, Request r) { names.add("requestHeadersEnd"); }
  @Override public void requestBodyStart(Call c) { names.add("requestBodyStart"); }
  @Override public void requestBodyEnd(Call c, long bytes) { names.add("requestBodyEnd " + bytes); }
  @Override public void requestFailed(Call c, IOException e) { names.add("requestFailed"); }
  @Override public void responseHeadersStart(Call c) { names.add("responseHeadersStart"); }
  @Override public void responseBodyStart(Call c) { names.add("responseBodyStart"); }
  @Override public void responseBodyEnd(Call c, long bytes) { names.add("responseBodyEnd " + bytes); }
  @Override public void responseFailed(Call c, IOException e) { names.add("responseFailed"); }
  @Override public void callEnd(Call c) { names.add("callEnd"); }
  @Override public void callFailed(Call c, IOException e) { names.add("callFailed"); }

  @Override
  public void responseHeadersEnd(Call c, Response response) {
    names.add("responseHeadersEnd");
    protocols.add(name(response.protocol()));
  }
}
