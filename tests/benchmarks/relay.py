"""A relay that counts the bytes between a command and a server, TLS included."""

import select
import socket
import socketserver
import threading

from tests.support.shell import until


class Relay(socketserver.ThreadingTCPServer):
    def __init__(self, stage, port):
        super().__init__(("127.0.0.1", 0), _Passing)
        self.url, self.target = f"https://127.0.0.1:{self.server_address[1]}", ("127.0.0.1", port)
        self.connections = []
        threading.Thread(target=self.serve_forever, daemon=True).start()
        stage.ending.callback(self.server_close)
        stage.ending.callback(self.shutdown)

    def bytes_of(self, work):
        """In both directions."""
        self.connections.clear()
        work()
        until(lambda: self.connections and not any(each.is_open for each in self.connections))
        return sum(each.moved for each in self.connections)


class _Passing(socketserver.BaseRequestHandler):
    is_open, moved = True, 0

    def handle(self):
        self.server.connections.append(self)
        try:
            with socket.create_connection(self.server.target) as server:
                other_end = {self.request: server, server: self.request}
                while data := (ready := select.select(other_end, [], [])[0][0]).recv(65536):
                    self.moved += len(data)
                    other_end[ready].sendall(data)
        except ConnectionResetError:  # A command exits without closing.
            pass
        finally:
            self.is_open = False
