package suite.rig;

import java.io.IOException;
import java.io.UncheckedIOException;
import java.net.ServerSocket;
import java.net.Socket;
import java.util.Map;
import java.util.concurrent.ConcurrentHashMap;
import java.util.concurrent.atomic.AtomicInteger;
import okhttp3.Headers;
import okio.Buffer;
import okio.BufferedSink;
import okio.BufferedSource;
import okio.ByteString;
import okio.Okio;
import okio.Sink;

/** An HTTP/1.1 server whose handlers write their own bytes, so that they can stall, cut and lie. */
public final class Origin {
  public interface Handler {
    void handle(Visit visit) throws Exception;
  }

  private final Map<String, Handler> handlers = new ConcurrentHashMap<>();
  private final AtomicInteger paths = new AtomicInteger();
  private final ServerSocket server;

  Origin() {
    this(listen());
  }

  public Origin(ServerSocket server) {
    this.server = server;
    Wait.background(
        () -> {
          while (true) {
            Socket socket = server.accept();
            Wait.background(() -> serve(socket));
          }
        });
  }

  private static ServerSocket listen() {
    try {
      return new ServerSocket(0, 1024, Edge.LOOPBACK);
    } catch (IOException e) {
      throw new UncheckedIOException(e);
    }
  }

  public int port() {
    return server.getLocalPort();
  }

  /** Returns a new path, which also serves everything under it. */
  public String add(Handler handler) {
    String name = "p" + paths.incrementAndGet();
    handlers.put(name, handler);
    return "/" + name;
  }

  void clear() {
    handlers.clear();
  }

  private Void serve(Socket socket) throws Exception {
    try (socket) {
      socket.setTcpNoDelay(true);
      // Left to itself the kernel grows this to tens of megabytes, which would hide back-pressure.
      socket.setReceiveBufferSize(256 << 10);
      BufferedSource in = Okio.buffer(Okio.source(socket.getInputStream()));
      BufferedSink out = Okio.buffer(Okio.sink(socket.getOutputStream()));
      while (!in.exhausted()) {
        Visit visit = new Visit(in, out);
        String[] segments = visit.target.split("[/?]");
        handlers.getOrDefault(segments.length > 1 ? segments[1] : "", v -> v.reply(404, "")).handle(visit);
        visit.readBody(Okio.blackhole());
      }
    }
    return null;
  }

  public static final class Visit {
    public final String method;
    public final String target;
    public final Headers headers;
    private final BufferedSource in;
    private final BufferedSink out;
    private boolean chunked;
    private long left;

    Visit(BufferedSource in, BufferedSink out) throws IOException {
      this.in = in;
      this.out = out;
      String[] line = in.readUtf8LineStrict().split(" ");
      method = line[0];
      target = line[1];
      Headers.Builder fields = new Headers.Builder();
      for (String field; !(field = in.readUtf8LineStrict()).isEmpty(); ) {
        fields.addUnsafeNonAscii(field.split(":", 2)[0], field.split(":", 2)[1]);
      }
      headers = fields.build();
      chunked = "chunked".equals(headers.get("Transfer-Encoding"));
      left = headers.get("Content-Length") == null ? 0 : Long.parseLong(headers.get("Content-Length"));
    }

    /** The next part of the request's body, or null at its end. */
    public Buffer readPart() throws IOException {
      if (chunked && left == 0) {
        left = Long.parseLong(in.readUtf8LineStrict(), 16);
        if (left == 0) {
          in.readUtf8LineStrict();
          chunked = false;
        }
      }
      if (left == 0) return null;
      Buffer part = new Buffer();
      if (in.read(part, left) == -1) throw new IOException("the request was cut");
      left -= part.size();
      if (chunked && left == 0) in.readUtf8LineStrict();
      return part;
    }

    public long readBody(Sink sink) throws IOException {
      long total = 0;
      for (Buffer part; (part = readPart()) != null; ) total += part.readAll(sink);
      return total;
    }

    public Buffer body() throws IOException {
      Buffer body = new Buffer();
      readBody(body);
      return body;
    }

    public void reply(int status, String body, String... fields) throws IOException {
      reply(status, new Buffer().writeUtf8(body), fields);
    }

    public void reply(int status, Buffer body, String... fields) throws IOException {
      start(status, fields).writeUtf8("Content-Length: " + body.size() + "\r\n\r\n").writeAll(body);
      out.flush();
    }

    /** Sends only the head, with exactly these fields. */
    public void head(int status, String... fields) throws IOException {
      start(status, fields).writeUtf8("\r\n").flush();
    }

    private BufferedSink start(int status, String... fields) throws IOException {
      out.writeUtf8("HTTP/1.1 " + status + " X\r\n");
      for (String field : fields) out.writeUtf8(field + "\r\n");
      return out;
    }

    public void write(String bytes) throws IOException {
      out.writeUtf8(bytes).flush();
    }

    public void write(ByteString bytes) throws IOException {
      out.write(bytes).flush();
    }

    /** An empty chunk ends the body. */
    public void chunk(String text) throws IOException {
      write(Integer.toHexString(text.length()) + "\r\n" + text + "\r\n");
    }

    /** Drops bytes that follow an upgrade. */
    public void skip(long count) throws IOException {
      in.skip(count);
    }

    /** Waits until the edge gives up this connection. */
    public void awaitHangUp() {
      try {
        in.readAll(Okio.blackhole());
      } catch (IOException reset) {
        // That is a hang-up too.
      }
    }
  }
}
