"""servers.py FULMAR COMMAND...: runs a command beside the SDKs' test servers.

They listen on loopback, or on the IPv4 address in TEST_HOST. The command finds them in its environment:

    TEST_CA       the root certificate's file, and TEST_CA_DER the same in DER
    TEST_EDGE     the URL of `FULMAR edge`, which also relays to TEST_BLOCKED
    TEST_CADDY    the URL of Caddy
    TEST_BLOCKED  a URL where TCP works and UDP vanishes
    TEST_DYING    a URL where TCP works, and UDP vanishes after a connection's first 200 KB
    TEST_ASKING   a URL of Caddy's that asks for a client certificate, and serves without one
    TEST_SCRATCH  an empty folder
"""

import contextlib
import os
import select
import socket
import ssl
import subprocess
import sys
import tempfile
import threading
import time
from pathlib import Path

from origin import Origin

HOST = os.environ.get("TEST_HOST", "127.0.0.1")
LIFE = 200_000
CADDYFILE = """{{
    admin off
    auto_https off
    default_sni localhost
    fallback_sni localhost
    storage file_system {folder}/caddy
    servers {host}:{blocked} {{
        protocols h1 h2
        # Otherwise an early answer closes an HTTP/1.1 upload under the proxy, which cuts the answer.
        enable_full_duplex
    }}
    servers {host}:{dying} {{
        protocols h1 h2
    }}
    servers {host}:{asking} {{
        strict_sni_host insecure_off
    }}
}}
:{asking} {{
    bind {host}
    tls {folder}/cert.pem {folder}/key.pem {{
        client_auth {{
            mode request
        }}
    }}
    reverse_proxy 127.0.0.1:{origin}
}}
:{caddy}, :{blocked}, :{dying} {{
    bind {host}
    tls {folder}/cert.pem {folder}/key.pem
    reverse_proxy 127.0.0.1:{origin} {{
        flush_interval -1
    }}
}}
"""


def reserve():
    """A UDP socket whose port is free for TCP too."""
    while True:
        udp = socket.socket(type=socket.SOCK_DGRAM)
        udp.bind((HOST, 0))
        with socket.socket() as tcp, contextlib.suppress(OSError):
            tcp.bind(udp.getsockname())
            return udp
        udp.close()


def make_certificates(folder):
    def openssl(key, out, subject, *more):
        command = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 2"
        arguments = [*command.split(), "-keyout", key, "-out", out, "-subj", subject, *more]
        subprocess.run(arguments, cwd=folder, check=True, capture_output=True)

    openssl("ca.key", "ca.pem", "/CN=Test root")
    openssl(
        *("key.pem", "cert.pem", "/CN=localhost", "-CA", "ca.pem", "-CAkey", "ca.key"),
        *("-addext", f"subjectAltName=DNS:localhost,IP:{HOST}"),
        *("-addext", "basicConstraints=critical,CA:false"),
        *("-addext", "extendedKeyUsage=serverAuth"),
    )
    (folder / "ca.der").write_bytes(ssl.PEM_cert_to_DER_cert((folder / "ca.pem").read_text()))


def relay(front, port):
    """Carries each client's datagrams to `port` and back, until LIFE bytes have come back."""
    backs, clients, carried = {}, {}, {}
    while True:
        for ready in select.select([front, *clients], [], [])[0]:
            with contextlib.suppress(OSError):
                data, sender = ready.recvfrom(65535)
                if ready is not front:
                    carried[ready] += len(data)
                    if carried[ready] < LIFE:
                        front.sendto(data, clients[ready])
                    continue
                if sender not in backs:
                    back = backs[sender] = socket.socket(type=socket.SOCK_DGRAM)
                    back.bind((HOST, 0))
                    clients[back], carried[back] = sender, 0
                if carried[backs[sender]] < LIFE:
                    backs[sender].sendto(data, (HOST, port))


def wait_for(server, port, folder):
    context = ssl.create_default_context(cafile=folder / "ca.pem")
    context.verify_flags &= ~ssl.VERIFY_X509_STRICT
    deadline = time.monotonic() + 30
    while server.poll() is None and time.monotonic() < deadline:
        with contextlib.suppress(OSError), socket.create_connection((HOST, port), 5) as tcp:
            return context.wrap_socket(tcp, server_hostname="localhost").close()
        time.sleep(0.05)
    sys.exit(f"{server.args[0]} did not start:\n{(folder / 'log').read_text()}")


def main(fulmar, *command):
    with contextlib.ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        log = stack.enter_context(open(folder / "log", "w"))
        make_certificates(folder)
        (folder / "scratch").mkdir()

        def start(*arguments):
            home = {"XDG_CONFIG_HOME": str(folder), "XDG_DATA_HOME": str(folder)}
            server = subprocess.Popen(arguments, cwd=folder, env=os.environ | home, stdout=log, stderr=log)
            stack.callback(server.wait)
            stack.callback(server.kill)
            return server

        origin = Origin()
        sockets = {name: reserve() for name in ["edge", "caddy", "asking", "blocked", "dying"]}
        ports = {name: udp.getsockname()[1] for name, udp in sockets.items()}
        for name in ["edge", "caddy", "asking"]:
            sockets[name].close()
        threading.Thread(target=origin.serve_forever, daemon=True).start()
        threading.Thread(target=relay, args=(sockets["dying"], ports["edge"]), daemon=True).start()

        settings = CADDYFILE.format(folder=folder, host=HOST, origin=origin.server_port, **ports)
        (folder / "Caddyfile").write_text(settings)
        caddy = start("caddy", "run", "--config", "Caddyfile")
        edge = start(
            *(os.path.abspath(fulmar), "edge", "--listen", f"{HOST}:{ports['edge']}"),
            *("--cert", "cert.pem", "--key", "key.pem"),
            *("--upstream", f"http://127.0.0.1:{origin.server_port}"),
            *("--relay", f"{HOST}:{ports['blocked']}"),
        )
        for name, port in ports.items():
            wait_for(edge if name == "edge" else caddy, port, folder)

        found = {f"TEST_{name.upper()}": f"https://{HOST}:{port}" for name, port in ports.items()}
        found |= {"TEST_CA": str(folder / "ca.pem"), "TEST_SCRATCH": str(folder / "scratch")}
        found["TEST_CA_DER"] = str(folder / "ca.der")
        return subprocess.run(command, env=os.environ | found).returncode


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
