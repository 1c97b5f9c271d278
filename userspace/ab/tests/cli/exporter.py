"""A service's metrics page, for sources.rs. It serves 1,000 requests a second, or 3,000 while the
made-up kernel runs `fast`. Given a certificate and its key it speaks HTTPS, and wants a token."""

import http.server
import os
import ssl
import sys
import threading
import time
from pathlib import Path

served = 0.0


def serve_requests():
    global served
    then = time.monotonic()
    while True:
        time.sleep(0.005)
        try:
            fast = Path("sys/kernel/sched_ext/root/ops").read_text() == "fast"
        except OSError:
            fast = False
        now = time.monotonic()
        served, then = served + (3000 if fast else 1000) * (now - then), now


class Page(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        if sys.argv[1:] and self.headers["Authorization"] != "Bearer s3cret":
            return self.send_error(401)
        if Path("down").exists():
            return self.send_error(503)
        with open("scrapes", "a") as scrapes:
            scrapes.write("x")
        n = served
        name = '{"queue.length"}' if "allow-utf-8" in self.headers["Accept"] else "queue_length"
        self.send_response(200)
        self.end_headers()
        self.wfile.write(
            f'served_total{{code="200"}} {n}\nserved_total{{code="500"}} {9 * n}\n'
            f't_bucket{{le="1"}} {n / 4}\nt_bucket{{le="3"}} {3 * n / 4}\nt_bucket{{le="+Inf"}} {n}\n'
            f"{name} 7.25\n".encode()
        )


server = http.server.ThreadingHTTPServer(("127.0.0.1", 0), Page)
if sys.argv[1:]:
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(*sys.argv[1:])
    server.socket = tls.wrap_socket(server.socket, server_side=True)
threading.Thread(target=serve_requests, daemon=True).start()
Path("port.draft").write_text(str(server.server_port))
os.rename("port.draft", "port")
server.serve_forever()
