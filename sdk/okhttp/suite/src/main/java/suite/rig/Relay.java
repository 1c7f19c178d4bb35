package suite.rig;

import java.io.Closeable;
import java.io.IOException;
import java.net.DatagramPacket;
import java.net.DatagramSocket;
import java.net.ServerSocket;
import java.net.Socket;
import java.net.SocketAddress;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.concurrent.CopyOnWriteArrayList;
import java.util.concurrent.atomic.AtomicInteger;
import java.util.concurrent.atomic.AtomicLong;
import java.util.concurrent.locks.LockSupport;

/** Another port for the edge, on which UDP can be made to vanish. */
public final class Relay implements Closeable {
  public final int port = Edge.freePort();
  /** How many more bytes of UDP pass, both ways together. */
  public final AtomicLong udpAllowance = new AtomicLong(Long.MAX_VALUE);
  /** How long each datagram to the server holds up the next. Those that wait too long overflow the socket. */
  public volatile int udpUpMillis;
  public final AtomicInteger datagrams = new AtomicInteger();
  public final AtomicInteger tcpConnections = new AtomicInteger();
  private final List<Closeable> open = new CopyOnWriteArrayList<>();

  public Relay() throws IOException {
    ServerSocket tcp = keep(new ServerSocket(port, 50, Edge.LOOPBACK));
    DatagramSocket udp = keep(new DatagramSocket(port, Edge.LOOPBACK));
    Wait.background(() -> relayTcp(tcp));
    Wait.background(() -> relayUdp(udp));
  }

  private Void relayTcp(ServerSocket server) throws IOException {
    while (true) {
      Socket near = keep(server.accept());
      tcpConnections.incrementAndGet();
      Socket far = keep(new Socket(Edge.LOOPBACK, Edge.PORT));
      Wait.background(() -> near.getInputStream().transferTo(far.getOutputStream()));
      Wait.background(() -> far.getInputStream().transferTo(near.getOutputStream()));
    }
  }

  private Void relayUdp(DatagramSocket near) throws IOException {
    Map<SocketAddress, DatagramSocket> flows = new HashMap<>();
    while (true) {
      DatagramPacket up = receive(near);
      SocketAddress client = up.getSocketAddress();
      if (!flows.containsKey(client)) {
        DatagramSocket far = keep(new DatagramSocket(0, Edge.LOOPBACK));
        far.connect(Edge.LOOPBACK, Edge.PORT);
        flows.put(client, far);
        Wait.background(
            () -> {
              while (true) {
                DatagramPacket down = receive(far);
                near.send(new DatagramPacket(down.getData(), down.getLength(), client));
              }
            });
      }
      flows.get(client).send(new DatagramPacket(up.getData(), up.getLength()));
      LockSupport.parkNanos(udpUpMillis * 1_000_000L);
    }
  }

  private DatagramPacket receive(DatagramSocket socket) throws IOException {
    while (true) {
      DatagramPacket packet = new DatagramPacket(new byte[2048], 2048);
      socket.receive(packet);
      datagrams.incrementAndGet();
      if (udpAllowance.addAndGet(-packet.getLength()) >= 0) return packet;
    }
  }

  private <T extends Closeable> T keep(T closeable) {
    open.add(closeable);
    return closeable;
  }

  @Override
  public void close() throws IOException {
    for (Closeable closeable : open) closeable.close();
  }
}
