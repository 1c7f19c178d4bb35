package dev.fulmar.demo;

import java.io.Closeable;
import java.io.IOException;
import java.net.DatagramPacket;
import java.net.DatagramSocket;
import java.net.InetAddress;
import java.net.ServerSocket;
import java.net.Socket;
import java.net.SocketTimeoutException;

/** A port on loopback that passes TCP on to a server and never answers UDP, as a network that blocks it would. */
final class UdpBlock implements Closeable {
  final InetAddress address = InetAddress.getByName("127.0.0.1");
  final int port;
  private final ServerSocket tcp = new ServerSocket(0, 8, address);
  private final DatagramSocket udp;

  UdpBlock(InetAddress server, int serverPort) throws IOException {
    port = tcp.getLocalPort();
    udp = new DatagramSocket(port, address);
    inBackground(() -> {
      while (true) {
        Socket near = tcp.accept();
        Socket far = new Socket(server, serverPort);
        inBackground(() -> copy(near, far));
        inBackground(() -> copy(far, near));
      }
    });
  }

  /** Whether one has come, or comes within five seconds. */
  boolean awaitDatagram() throws IOException {
    udp.setSoTimeout(5000);
    try {
      udp.receive(new DatagramPacket(new byte[1], 1));
      return true;
    } catch (SocketTimeoutException none) {
      return false;
    }
  }

  @Override
  public void close() throws IOException {
    udp.close();
    tcp.close();
  }

  private static void copy(Socket from, Socket to) throws IOException {
    try (Socket closing = to) {
      byte[] bytes = new byte[16 << 10];
      for (int count; (count = from.getInputStream().read(bytes)) != -1; ) closing.getOutputStream().write(bytes, 0, count);
    }
  }

  private interface Work {
    void run() throws IOException;
  }

  private static void inBackground(Work work) {
    Thread thread = new Thread(() -> {
      try {
        work.run();
      } catch (IOException closed) {
        // A call that needed it fails, and says so.
      }
    });
    thread.setDaemon(true);
    thread.start();
  }
}
