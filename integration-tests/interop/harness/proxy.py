"""An HTTP proxy in front of a real server on loopback, to count requests and to lose some."""

import contextlib
import http.client
import threading
from collections.abc import Callable
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

Reply = tuple[int, list[tuple[str, str]], bytes]
Meddler = Callable[[str, str, Callable[[], Reply]], Reply | None]


class Proxy(ThreadingHTTPServer):
    """`meddle` gets each request's method and path and a way to forward it. Its None hangs up."""

    def __init__(self, upstream_port: int, meddle: Meddler = lambda _method, _path, forward: forward()) -> None:
        super().__init__(("127.0.0.1", 0), _Handler)
        self.upstream_port, self.meddle = upstream_port, meddle
        self.requests: list[tuple[str, str]] = []
        self.headers: list[dict[str, str]] = []
        self.recording = threading.Lock()
        self.address = f"http://127.0.0.1:{self.server_port}"
        threading.Thread(target=self.serve_forever, daemon=True).start()

    def server_close(self) -> None:
        self.shutdown()
        super().server_close()


class _Handler(BaseHTTPRequestHandler):
    server: Proxy

    def _relay(self) -> None:
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))

        def forward() -> Reply:
            upstream = http.client.HTTPConnection("127.0.0.1", self.server.upstream_port, timeout=60)
            upstream.request(self.command, self.path, body, dict(self.headers))
            reply = upstream.getresponse()
            return reply.status, reply.getheaders(), reply.read()

        with self.server.recording:
            self.server.requests.append((self.command, self.path))
            self.server.headers.append({name.lower(): value for name, value in self.headers.items()})
        if reply := self.server.meddle(self.command, self.path, forward):
            self.send_response_only(reply[0])
            for name, value in reply[1]:
                if name.lower() not in ("connection", "transfer-encoding"):
                    self.send_header(name, value)
            # A client hangs up on a request that it no longer needs.
            with contextlib.suppress(ConnectionError):
                self.end_headers()
                self.wfile.write(reply[2])

    do_GET = do_HEAD = do_PUT = do_POST = do_DELETE = _relay
