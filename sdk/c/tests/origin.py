"""The application behind the edge and Caddy in the SDKs' tests."""

import collections
import gzip
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl, urlsplit

ECHOED = ["x-test", "cookie", "authorization", "user-agent", "if-none-match", "accept-encoding"]
visits = collections.Counter()


def pattern(size):
    """Byte i is i % 251, so that a test sees a byte that is out of place."""
    return (bytes(range(251)) * (size // 251 + 1))[:size]


class Handler(BaseHTTPRequestHandler):
    """Serves /ROUTE/ARGUMENT with the method named get_ROUTE, whatever the request's method."""

    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def route(self):
        url = urlsplit(self.path)
        name, _, argument = url.path[1:].partition("/")
        self.query = dict(parse_qsl(url.query))
        self.body = self.read_body()
        getattr(self, f"get_{name}")(argument)

    do_GET = do_HEAD = do_POST = do_PUT = do_DELETE = do_REPORT = route

    def read_body(self):
        if "transfer-encoding" not in self.headers:
            return self.rfile.read(int(self.headers.get("content-length", 0)))
        pieces = []
        while size := int(self.rfile.readline(), 16):
            pieces.append(self.rfile.read(size + 2)[:-2])
        self.rfile.readline()
        return b"".join(pieces)

    def reply(self, status, body=b"", headers=(), length=None):
        self.send_response(status)
        for name, value in headers:
            self.send_header(name, value)
        if status != 304:
            self.send_header("content-length", len(body) if length is None else length)
        self.end_headers()
        if self.command != "HEAD":
            self.wfile.write(body)

    def get_bytes(self, size):
        body = pattern(int(size))
        headers = [("etag", f'"{size}"'), ("accept-ranges", "bytes"), ("content-type", "image/jpeg")]
        if "range" not in self.headers:
            return self.reply(200, body, headers)
        first, last = self.headers["range"].removeprefix("bytes=").split("-")
        first, last = int(first), int(last or len(body) - 1)
        headers.append(("content-range", f"bytes {first}-{last}/{size}"))
        self.reply(206, body[first : last + 1], headers)

    def get_echo(self, _):
        seen = [(f"seen-{n}", ", ".join(self.headers.get_all(n))) for n in ECHOED if n in self.headers]
        self.reply(200, self.body, [("seen-method", self.command), *seen])

    def get_redirect(self, status):
        cookie = [("set-cookie", self.query["cookie"])] if "cookie" in self.query else []
        self.reply(int(status), b"moved", [("location", self.query["to"]), *cookie])

    def get_delay(self, millis):
        if "head" in self.query:
            self.reply(200, b"l", length=4)
            time.sleep(int(millis) / 1000)
            return self.wfile.write(b"ate")
        time.sleep(int(millis) / 1000)
        self.reply(200, b"late")

    def get_stall(self, _):
        self.reply(200, pattern(20000), length=40000)
        self.close_connection = True
        time.sleep(60)

    def get_cached(self, name):
        """The body is the number of the visit that sent it, and `visits` that of the latest."""
        visits[name] += 1
        headers = [("cache-control", self.query["control"]), ("etag", '"same"'), ("visits", visits[name])]
        if self.headers["if-none-match"] == '"same"':
            return self.reply(304, headers=headers)
        self.reply(200, str(visits[name]).encode(), headers)

    def get_gzip(self, size):
        if "gzip" not in self.headers.get("accept-encoding", ""):
            return self.reply(406)
        body = gzip.compress(pattern(int(size)))
        self.reply(200, body[:-20] if "cut" in self.query else body, [("content-encoding", "gzip")])

    def get_private(self, _):
        if self.headers["authorization"] == "Basic YW5uOnNlc2FtZQ==":
            return self.reply(200, b"welcome")
        self.reply(401, b"who?", [("www-authenticate", 'Basic realm="tests"')])

    def log_message(self, *_):
        pass


class Origin(ThreadingHTTPServer):
    request_queue_size = 256

    def __init__(self):
        super().__init__(("127.0.0.1", 0), Handler)

    def handle_error(self, *_):
        """The tests hang up on purpose."""
