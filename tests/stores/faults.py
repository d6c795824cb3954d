"""Stand-ins for a bad network and for servers that are not a current Qdrant. They listen on loopback."""

import json
import socket
import socketserver
import threading
import time
from collections import deque
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from servers import HOST


@contextmanager
def _serving(server):
    server.daemon_threads = True
    threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
    try:
        yield server.server_address[1]
    finally:
        server.shutdown()
        server.server_close()


@contextmanager
def proxy(port, faults: deque, marker: bytes, answers: bytearray | None = None):
    """Yields a port that forwards to `port`. Each request that holds `marker` suffers the next of `faults`.

    "drop" closes the connection before the server sees the request, "lose" after, and "stall" leaves it unanswered.
    What the server sends is added to `answers`.
    """

    class Handler(socketserver.BaseRequestHandler):
        fault = None

        def handle(self):
            with socket.create_connection((HOST, port)) as upstream, suppress(OSError):
                threading.Thread(target=self.answer, args=(upstream,), daemon=True).start()
                while data := self.request.recv(1 << 16):
                    if marker in data:
                        self.fault = faults.popleft() if faults else None
                    if self.fault == "drop":
                        break
                    upstream.sendall(data)
                self.fault = None
                self.request.shutdown(socket.SHUT_RDWR)

        def answer(self, upstream):
            with suppress(OSError):
                while data := upstream.recv(1 << 16):
                    if answers is not None:
                        answers.extend(data)
                    if self.fault == "lose":
                        self.request.shutdown(socket.SHUT_RDWR)
                    while self.fault == "stall":  # until the client gives up and sends again
                        time.sleep(0.01)
                    self.request.sendall(data)

    with _serving(socketserver.ThreadingTCPServer((HOST, 0), Handler)) as listening:
        yield listening


@contextmanager
def http_stub(answer):
    """Yields the URL of a server that answers `answer(path, headers) -> (status, body, headers)`."""

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            status, body, headers = answer(self.path, self.headers)
            content = (body if isinstance(body, str) else json.dumps(body)).encode()
            self.send_response(status)
            for name, value in {"Content-Length": len(content), **headers}.items():
                self.send_header(name, str(value))
            self.end_headers()
            self.wfile.write(content)

        def log_message(self, *_):
            pass

    with _serving(ThreadingHTTPServer((HOST, 0), Handler)) as port:
        yield f"http://{HOST}:{port}"
