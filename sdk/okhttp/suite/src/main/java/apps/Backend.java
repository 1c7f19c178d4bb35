package apps;

import java.util.Random;
import okio.Buffer;
import okio.ByteString;
import okio.Okio;
import suite.rig.Origin;

/** The app's server. A path ends in what is wanted and a number. */
final class Backend implements Origin.Handler {
  static final int EVENTS = 3;
  private static final ByteString NOISE = noise();

  private static ByteString noise() {
    byte[] bytes = new byte[3 << 20];
    new Random(1).nextBytes(bytes);
    return ByteString.of(bytes);
  }

  /** The start of every file and upload. */
  static ByteString content(int size) {
    return NOISE.substring(0, size);
  }

  @Override
  public void handle(Origin.Visit visit) throws Exception {
    String[] path = visit.target.split("/");
    int number = Integer.parseInt(path[3]);
    switch (path[2]) {
      case "file" -> {
        String range = visit.headers.get("Range");
        String[] ends = (range == null ? "0-" : range.substring("bytes=".length())).split("-");
        int from = Integer.parseInt(ends[0]);
        int to = Math.min(number, ends.length > 1 ? Integer.parseInt(ends[1]) + 1 : number);
        String span = range == null ? "Accept-Ranges: bytes" : "Content-Range: bytes " + from + "-" + (to - 1) + "/" + number;
        visit.reply(range == null ? 200 : 206, new Buffer().write(NOISE, from, to - from), "ETag: \"v1\"", span);
      }
      case "upload" -> visit.reply(200, "" + visit.readBody(Okio.blackhole()));
      case "poll" -> {
        Thread.sleep(number);
        visit.reply(200, "news");
      }
      case "stream" -> {
        visit.head(200, "Transfer-Encoding: chunked", "Content-Type: text/event-stream");
        for (int event = 0; event < EVENTS; event++) {
          if (event > 0) Thread.sleep(number);
          visit.chunk("x");
        }
        visit.chunk("");
      }
      default -> visit.reply(404, "");
    }
  }
}
