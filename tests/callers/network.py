"""A network between an SDK and the gateway, which loses the answers that a test chooses."""

import socket
import threading
from contextlib import suppress
from socketserver import BaseRequestHandler, ThreadingTCPServer

LOOPBACK = "127.0.0.1"


class Network(ThreadingTCPServer):
    """Carries requests. The first connections meet a fault each, in place of their answer."""

    daemon_threads = True

    def __init__(self, url, faults):
        super().__init__((LOOPBACK, 0), Carry)
        self.far_port = int(url.rpartition(":")[2])
        self.faults = faults


class Carry(BaseRequestHandler):
    def handle(self):
        near = self.request
        fault = self.server.faults.pop(0) if self.server.faults else None
        with socket.create_connection((LOOPBACK, self.server.far_port)) as far:
            threading.Thread(target=copy, args=(near, far), daemon=True).start()
            if fault:
                fault(far)
                hang_up(far)
                hang_up(near)
            else:
                copy(far, near)


def copy(source, target):
    with suppress(OSError):
        while data := source.recv(65536):
            target.sendall(data)
    hang_up(target)


def hang_up(connection):
    with suppress(OSError):
        connection.shutdown(socket.SHUT_RDWR)


def lose_the_answer(far):
    far.recv(1)
