"""Faults between a client and a real replica.

They are made on the connection's bytes, so they work whether calls go one by one or on a stream.
"""

import socket
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from urllib.parse import urlsplit

import grpc

from processes import eventually

# An HTTP/2 GOAWAY frame with the error 11.
ENHANCE_YOUR_CALM = bytes.fromhex("000008 07 00 00000000 00000000 0000000b")


class Link:
    """Relays TCP connections to a replica."""

    def __init__(self, url):
        self.listener = socket.create_server(("127.0.0.1", 0))
        self.url = f"http://127.0.0.1:{self.listener.getsockname()[1]}"
        self.replica_url = self.far_url = url
        self.loses_replies, self.scolds_for, self.knocks = False, None, 0
        self.sockets, self.changing = [], threading.Lock()
        threading.Thread(target=self.accept, daemon=True).start()

    def close(self):
        self.cut()
        hang_up(self.listener)

    def lose_replies(self):
        """Calls still reach the replica on the open connections, but nothing comes back."""
        self.loses_replies = True

    def scold_for(self, text):
        """Ends the connection that first carries this text, as a server does to a flood."""
        self.scolds_for = text

    def cut(self):
        self.lead_to(None)

    def mend(self):
        self.lead_to(self.replica_url)

    def lead_to(self, url):
        """Breaks the open connections, and relays new ones to this URL."""
        with self.changing:
            while self.sockets:
                hang_up(self.sockets.pop())
            self.far_url, self.loses_replies, self.knocks = url, False, 0

    def wait_for_knock(self):
        """Waits until the client has tried to connect since the link last changed."""
        eventually(lambda: self.knocks)

    def accept(self):
        with suppress(OSError):
            while True:
                self.relay(self.listener.accept()[0])

    def relay(self, near):
        with self.changing:
            self.knocks += 1
            if self.far_url is None:
                return hang_up(near)
            parts = urlsplit(self.far_url)
            far = socket.create_connection((parts.hostname, parts.port))
            self.sockets += [near, far]
        for source, sink in ((near, far), (far, near)):
            source.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, True)
            arguments = (source, sink, source is far)
            threading.Thread(target=self.carry, args=arguments, daemon=True).start()

    def carry(self, source, sink, is_replies):
        with suppress(OSError):
            while data := source.recv(1 << 16):
                if self.scolds_for and self.scolds_for in data:
                    self.scolds_for = None
                    source.sendall(ENHANCE_YOUR_CALM)
                    break
                if not (is_replies and self.loses_replies):
                    sink.sendall(data)
        hang_up(source)
        hang_up(sink)


def hang_up(connection):
    # Closing alone would not wake the thread that is reading.
    with suppress(OSError):
        connection.shutdown(socket.SHUT_RDWR)
    connection.close()


class Refuser(grpc.GenericRpcHandler):
    """Fails every call with a bare gRPC code, as a proxy might. It has no streams."""

    def __init__(self, code):
        self.code, self.refused = code, []

    def service(self, call):
        method = call.method.rpartition("/")[2]

        def refuse(_request, context):
            self.refused.append(method)
            context.abort(self.code, "refused on the way")

        return None if method == "Stream" else grpc.unary_unary_rpc_method_handler(refuse)


@contextmanager
def refusing(link, code):
    """Leads the link to a `Refuser`, and gives the list of the methods that it has refused."""
    refuser = Refuser(code)
    server = grpc.server(ThreadPoolExecutor(4), [refuser])
    port = server.add_insecure_port("127.0.0.1:0")
    server.start()
    link.lead_to(f"http://127.0.0.1:{port}")
    try:
        yield refuser.refused
    finally:
        link.mend()
        server.stop(0).wait()
