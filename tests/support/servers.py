"""Real HTTP servers on loopback: a receiver for rings, a proxy for HTTPS, and one that can break or lie."""

import http.client
import json
import select
import socket
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import NamedTuple

from agentwatch.wire.encoding import from_base64, to_base64
from tests.support.shell import until


class Request(NamedTuple):
    method: str
    path: str
    headers: dict
    body: bytes

    @property
    def json(self):
        return json.loads(self.body or "{}")


class Answer(NamedTuple):
    status: int = 200
    body: object = b""  # Bytes, or pieces of an answer that never ends properly.
    headers: tuple = ()


class InBackground:
    """Has a socket server serve in a thread, for the length of a `with` block."""

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()


class Server(InBackground, ThreadingHTTPServer):
    """Subclasses say how to `answer`. None hangs up without a word."""

    def __init__(self, handler=None):
        super().__init__(("127.0.0.1", 0), handler or _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.requests, self.connections = [], 0

    def handle_error(self, request, client_address):
        """Tests kill clients on purpose."""


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def setup(self):
        super().setup()
        self.server.connections += 1

    def do_POST(self):
        body = self.rfile.read(size := int(self.headers.get("content-length", 0)))
        if len(body) < size:  # Its client was killed, and a real server would not act on it either.
            self.close_connection = True
            return
        request = Request(self.command, self.path, {k.lower(): v for k, v in self.headers.items()}, body)
        answer = self.server.answer(request)
        self.server.requests.append(request)
        if answer is None:
            self.close_connection = True
            return
        is_whole = isinstance(answer.body, bytes)
        self.send_response(answer.status)
        for name, value in (*answer.headers, ("content-length", len(answer.body) if is_whole else 2**40)):
            self.send_header(name, value)
        self.end_headers()
        self.close_connection = not is_whole
        for piece in [answer.body] if is_whole else answer.body:
            self.wfile.write(piece)

    do_GET = do_POST

    def log_message(self, *_):
        pass


class Receiver(Server):
    secret = None

    def answer(self, request):
        return Answer()

    def ring(self, number):
        """Wait for the first, second, ... ring."""
        until(lambda: len(self.requests) >= number)
        return self.requests[number - 1]


class Tunnel(Server):
    """What HTTPS_PROXY names. Whatever a client asks for, it is connected to the one loopback port."""

    def __init__(self, port):
        super().__init__(_TunnelHandler)
        self.port, self.asked_for, self.logins = port, [], []


class _TunnelHandler(_Handler):
    def do_CONNECT(self):
        self.server.asked_for.append(self.path)
        self.server.logins.append(self.headers["proxy-authorization"])
        self.close_connection = True
        with socket.create_connection(("127.0.0.1", self.server.port)) as upstream:
            self.wfile.write(b"HTTP/1.1 200 OK\r\n\r\n")
            other_end = {self.connection: upstream, upstream: self.connection}
            while data := (ready := select.select(other_end, [], [])[0][0]).recv(65536):
                other_end[ready].sendall(data)


class Proxy(Server):
    """Passes requests on to a provisioner. A test replaces `answer`, or has it `rewrite` replies."""

    def __init__(self, upstream):
        super().__init__()
        self._upstream = upstream.removeprefix("http://")
        self.be_honest()

    def be_honest(self):
        self.answer = self.forward

    def forward(self, request, *, with_headers=False):
        connection = http.client.HTTPConnection(self._upstream)
        try:
            connection.request(request.method, request.path, request.body, request.headers)
            response = connection.getresponse()
            headers = [each for each in response.getheaders() if with_headers and each[0] != "content-length"]
            return Answer(response.status, response.read(), headers)
        finally:
            connection.close()

    def rewrite(self, change):
        """`change` edits the JSON of each exchange's reply in place."""

        def answer(request):
            real = self.forward(request)
            if request.path != "/v1/exchange" or real.status != 200:
                return real
            reply = json.loads(real.body)
            change(reply)
            return Answer(200, json.dumps(reply).encode())

        self.answer = answer

    def rewrite_items(self, change):
        def each(reply):
            for entry in reply["entries"]:
                entry["item"] = to_base64(change(from_base64(entry["item"])))

        self.rewrite(each)

    def slip_in(self, host, *items):
        """Have the host's next pull bring these items, without moving its cursor."""
        host.ok("link", "list")
        host.point_at(self.url)
        with host.opened() as machine:
            place = machine.cursor.to_json()

        def add(reply):
            reply["entries"][:0] = [place | {"item": to_base64(item), "unread": True} for item in items]
            self.be_honest()

        self.rewrite(add)
