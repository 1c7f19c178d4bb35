#!/usr/bin/env python3
"""Checks that a replayed recording takes as long as the page itself does in Chromium.

usage: crates/lab/benches/replay.py FULMAR [FOLDER]

Each of three pages is recorded by Chromium's DevTools over a fast link. Then, over slower links,
Chromium loads the page, and `fulmar bench` replays the recording. It prints both medians, and fails
if they are over 10% apart. The recordings are kept in FOLDER. It takes about seven minutes.
"""

import contextlib, http.server, json, os, pathlib, socket, statistics, struct
import subprocess, sys, tempfile, threading, time, zlib

CHAIN = pathlib.Path(__file__).resolve().parent.parent / "chain"
RECORDING_LINK = "--down 100mbit --up 100mbit --rtt 10ms".split()
NETWORKS = ["true-4g", "3g-fast"]
TRIALS = 7
HOSTS = 10
TOLERANCE = 0.1


class Page:
    """A page's responses, by path. Each host is a port, so that Chromium pools no connections."""

    def __init__(self, ports):
        self.ports, self.responses = ports, {}

    def add(self, host, kind, size, wait_ms, text=""):
        path = f"/{len(self.responses)}"
        body = png(size) if kind == "image/png" else text.encode().ljust(size)
        self.responses[path] = kind, wait_ms, body
        return f"https://h{host}.lab.test:{self.ports[host]}{path}"

    def html(self, size, wait_ms, text):
        head = '<!doctype html><link rel="icon" href="data:,">'
        return self.add(0, "text/html", size, wait_ms, head + text)

    def script(self, host, size, wait_ms, text=""):
        return self.add(host, "text/javascript", size, wait_ms, text)

    def image(self, host, size, wait_ms):
        return self.add(host, "image/png", size, wait_ms)

    def call(self, host, size, wait_ms, upload=0):
        post = f', {{ method: "POST", body: "x".repeat({upload}) }}' if upload else ""
        url = self.add(host, "application/json", size, wait_ms, "{}")
        return f'fetch("{url}"{post}).then((reply) => reply.json())'


def png(size):
    def chunk(kind, data):
        return struct.pack(">I", len(data)) + kind + data + struct.pack(">I", zlib.crc32(kind + data))

    head = chunk(b"IHDR", struct.pack(">IIBBBBB", 1, 1, 8, 0, 0, 0, 0)) + chunk(b"fiLl", bytes(size))
    return b"\x89PNG\r\n\x1a\n" + head + chunk(b"IDAT", zlib.compress(b"\0\0")) + chunk(b"IEND", b"")


def article(page):
    """Wide: a slow document that names nearly everything."""
    # A page can't time what another host's style sheet fetches.
    style = page.add(0, "text/css", 30_000, 80, f'body {{ background: url("{page.image(1, 20_000, 50)}") }}')
    script = page.script(1, 60_000, 100, page.call(3, 500, 300))
    images = "".join(f'<img src="{page.image(2, 20_000 + 2000 * n, 60 + 15 * n)}">' for n in range(14))
    return page.html(40_000, 400, f'<link rel="stylesheet" href="{style}"><script src="{script}"></script>{images}')


def app(page):
    """Deep: a bundle, and then slow calls that wait for each other."""
    calls = ", ".join(page.call(2, 3000, 400) for _ in range(8))
    images = "".join(f'new Image().src = "{page.image(3, 15_000, 120)}";' for _ in range(6))
    steps = [page.call(2, 800, 400), page.call(2, 20_000, 500), f"Promise.all([{calls}])"]
    code = "(async () => {" + "".join(f"await {step};" for step in steps) + images + "})()"
    return page.html(3000, 150, f'<script src="{page.script(1, 150_000, 50, code)}"></script>')


def shop(page):
    """Scattered: scripts of other parties that load each other, a large image and an upload."""
    def chain(hosts, last):
        for host in reversed(hosts):
            url = page.script(host, 8000 * (1 + host % 3), 100 + 30 * host, last)
            last = f'document.head.append(Object.assign(document.createElement("script"), {{ src: "{url}" }}))'
        return f'<script async src="{url}"></script>'

    tags = chain([2, 3, 4], page.call(5, 300, 250, upload=30_000)) + chain([6, 7], page.call(8, 4000, 600))
    images = [page.image(1, 200_000, 300)] + [page.image(9, 10_000, 200) for _ in range(4)]
    return page.html(25_000, 600, tags + "".join(f'<img src="{url}">' for url in images))


class Origin(http.server.BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def do_GET(self):
        self.rfile.read(int(self.headers.get("Content-Length", 0)))
        kind, wait_ms, body = self.server.page.responses[self.path]
        time.sleep(wait_ms / 1000)
        self.send_response(200)
        self.send_header("Content-Type", kind)
        self.send_header("Content-Length", len(body))
        self.send_header("Access-Control-Allow-Origin", "*")
        self.end_headers()
        self.wfile.write(body)

    do_POST = do_GET

    def log_message(self, *_):
        pass


class Server(http.server.ThreadingHTTPServer):
    request_queue_size = 128


class Browser:
    """Chromium, with HTTP/2 only, through its DevTools protocol."""

    def __init__(self, profile):
        flags = f"""--headless --no-sandbox --disable-gpu --no-first-run --no-proxy-server --disable-quic
            --disable-background-networking --disable-component-update --remote-debugging-pipe
            --ignore-certificate-errors-spki-list={(CHAIN / "key.sha256").read_text()}""".split()
        names = f"--host-resolver-rules=MAP *.lab.test {os.environ['FULMAR_LAB_HOST']}, MAP * ~NOTFOUND"
        # The protocol's pipes are descriptors 3 and 4.
        command = ["sh", "-c", 'exec chromium "$@" 3<&0 4>&1 </dev/null >/dev/null 2>&1', "sh"]
        command += [*flags, names, f"--user-data-dir={profile}"]
        self.process = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE)
        self.unread, self.calls = b"", 0

    def call(self, method, session=None, **params):
        self.calls += 1
        call = {"id": self.calls, "method": method, "params": params}
        self.process.stdin.write(json.dumps(call | ({"sessionId": session} if session else {})).encode() + b"\0")
        self.process.stdin.flush()
        while True:
            while b"\0" not in self.unread:
                self.unread += self.process.stdout.read1() or sys.exit("Chromium ended")
            message, self.unread = self.unread.split(b"\0", 1)
            if (answer := json.loads(message)).get("id") == self.calls:
                return answer["result"] if "result" in answer else sys.exit(f"{method}: {answer}")

    def attach(self, target):
        return self.call("Target.attachToTarget", targetId=target, flatten=True)["sessionId"]

    def evaluate(self, session, code):
        expression = f"(async () => {{ {code} }})()"
        answer = self.call("Runtime.evaluate", session, expression=expression, awaitPromise=True, returnByValue=True)
        return sys.exit(str(answer["result"])) if "exceptionDetails" in answer else answer["result"].get("value")

    def settle(self):
        """Waits until the browser is idle."""
        before, spent = -1, 0
        while abs(spent - before) > 0.04:
            time.sleep(0.5)
            before, spent = spent, sum(one["cpuTime"] for one in self.call("SystemInfo.getProcessInfo")["processInfo"])

    def load(self, url, requests, record):
        """Loads a page from cold. Gives the seconds from its first request to its last byte, or its HAR."""
        context = self.call("Target.createBrowserContext")
        target = self.call("Target.createTarget", url="about:blank", **context)["targetId"]
        page = self.attach(target)
        tools = record and self.attach(self.call("Target.openDevTools", targetId=target)["targetId"])
        self.settle()
        self.call("Page.navigate", page, url=url)
        seconds = self.evaluate(page, f"""
            const all = () => performance.getEntries().filter((entry) => entry.responseEnd);
            while (all().length < {requests}) {{
                if (performance.now() > 60e3) throw `only these loaded: ${{all().map((entry) => entry.name)}}`;
                await new Promise((wake) => setTimeout(wake, 200));
            }}
            return (Math.max(...all().map((entry) => entry.responseEnd)) - all()[0].fetchStart) / 1e3;""")
        if record:
            self.settle()
        # What the Network panel's "Export HAR" does.
        har = record and self.evaluate(tools, """
            const [{ NetworkLog }, { Log }] = await Promise.all(
                ["logs/logs", "har/har"].map((name) => import(`./models/${name}.js`)));
            return { log: await Log.Log.build(NetworkLog.NetworkLog.instance().requests(), { sanitize: true }) };""")
        self.call("Target.disposeBrowserContext", **context)
        return har or seconds


def browse(url, requests, record):
    """Runs behind a link. The first load only warms the browser's own code."""
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as profile:
        browser = Browser(profile)
        loads = [browser.load(url, requests, record) for _ in range(2 if record else 1 + TRIALS)]
        browser.call("Browser.close")
        browser.process.wait()
    print(json.dumps(loads[1] if record else statistics.median(loads[1:])))


def output(*command):
    ended = subprocess.run(command, capture_output=True, text=True)
    return sys.exit(ended.stderr) if ended.returncode else ended.stdout


def free_ports():
    with contextlib.ExitStack() as stack:
        servers = [stack.enter_context(socket.create_server(("127.0.0.1", 0))) for _ in range(HOSTS)]
        return [server.getsockname()[1] for server in servers]


def compare(fulmar, folder, shape, origin, ports):
    origin.page = page = Page(ports)
    url, har = shape(page), folder / f"{shape.__name__}.har"

    def behind(link, job):
        flags = [*link, "--tcp-controller=bbr", *(f"--forward={port}" for port in ports)]
        return output(fulmar, "lab", "run", *flags, "--", sys.executable, __file__, job, url, str(len(page.responses)))

    har.write_text(behind(RECORDING_LINK, "--record"))
    for network in NETWORKS:
        real = float(behind(["--network", network], "--time"))
        out = folder / f"{shape.__name__}-{network}"
        output(fulmar, "bench", har, "--network", network, "--only=Today", f"--trials={TRIALS}", "--out", out)
        replayed = json.loads((out / "results.json").read_text())["cells"][0]["series"][0]["median"]
        error = replayed / real - 1
        print(f"| {shape.__name__} | {len(page.responses)} | {network} | {real:.2f} | {replayed:.2f} | {error:+.1%} |", flush=True)
        yield abs(error)


def main(fulmar, folder):
    folder.mkdir(parents=True, exist_ok=True)
    origin, ports = Server(("127.0.0.1", 0), Origin), free_ports()
    threading.Thread(target=origin.serve_forever, daemon=True).start()
    flags = [f"--listen=127.0.0.1:{port}" for port in ports] + ["--cert", CHAIN / "chain.pem", "--key", CHAIN / "key.pem"]
    upstream = f"--upstream=http://127.0.0.1:{origin.server_port}"
    edge = subprocess.Popen([fulmar, "edge", "--no-compress", upstream, *flags], stderr=subprocess.DEVNULL)
    try:
        print("| Page | Requests | Network | Chromium, s | Replay, s | Difference |\n|---|--:|---|--:|--:|--:|")
        errors = [error for shape in (article, app, shop) for error in compare(fulmar, folder, shape, origin, ports)]
    finally:
        edge.kill()
    return max(errors) > TOLERANCE


match sys.argv[1:]:
    case ["--record" | "--time" as job, url, requests]:
        browse(url, int(requests), job == "--record")
    case [fulmar, *folder] if len(folder) < 2 and not fulmar.startswith("-"):
        with tempfile.TemporaryDirectory() as scratch:
            sys.exit(main(fulmar, pathlib.Path(*folder or [scratch])))
    case _:
        sys.exit(__doc__)
