"""Python's and Node's gRPC clients, behind one interface.

A request is protobuf's JSON form, which the client encodes itself, or else bytes. `start` returns
a future of the `Result`, and a function that cancels the call.
"""

import itertools
import json
import subprocess
import sys
import threading
from concurrent.futures import Future
from contextlib import ExitStack
from dataclasses import dataclass
from functools import cache
from pathlib import Path

import grpc
from google.protobuf import descriptor_pb2, json_format

from processes import killing

FOLDER = Path(__file__).parent
sys.path.append(str(FOLDER / "proto"))
messages = grpc.protos("payments.proto")

CODES = {code.value[0]: code.name for code in grpc.StatusCode}


@dataclass
class Result:
    code: str
    message: str
    trailers: dict
    reply: bytes


class PythonCaller(ExitStack):
    def __init__(self):
        super().__init__()
        self.channel = cache(self.connect)

    def connect(self, address):
        return self.enter_context(grpc.insecure_channel(address, [("grpc.enable_http_proxy", 0)]))

    def start(self, address, method, request, metadata, seconds):
        if not isinstance(request, bytes):
            request = json_format.ParseDict(request, messages.Request()).SerializeToString()
        # On the wire, a unary call is a stream of one reply.
        call = self.channel(address).unary_stream(method)(request, seconds, metadata)
        result = Future()

        def read():
            try:
                reply = b"".join(call)
            except grpc.RpcError:
                reply = b""
            trailers = dict(call.trailing_metadata() or ())
            result.set_result(Result(call.code().name, call.details() or "", trailers, reply))

        threading.Thread(target=read, daemon=True).start()
        return result, call.cancel


class NodeCaller(ExitStack):
    """Drives caller.mjs, with a line of JSON each way for each call."""

    def __init__(self):
        super().__init__()
        files = descriptor_pb2.FileDescriptorSet()
        for file in (*messages.DESCRIPTOR.dependencies, messages.DESCRIPTOR):
            files.file.add().ParseFromString(file.serialized_pb)
        command = ["node", FOLDER / "caller.mjs", files.SerializeToString().hex()]
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
        self.node = self.enter_context(killing(command, **pipes))
        self.results, self.ids = {}, itertools.count()
        threading.Thread(target=self.read, daemon=True).start()

    def start(self, address, method, request, metadata, seconds):
        number = next(self.ids)
        result = self.results[number] = Future()
        request = request.hex() if isinstance(request, bytes) else request
        call = {"address": address, "method": method, "request": request, "metadata": metadata}
        self.tell({"id": number, "seconds": seconds, **call})
        return result, lambda: self.tell({"id": number})

    def tell(self, order):
        print(json.dumps(order), file=self.node.stdin, flush=True)

    def read(self):
        for ended in map(json.loads, self.node.stdout):
            trailers = {
                name: bytes.fromhex(value) if name.endswith("-bin") else value
                for name, value in ended["trailers"].items()
            }
            reply = bytes.fromhex(ended["reply"])
            result = Result(CODES[ended["code"]], ended["message"], trailers, reply)
            self.results.pop(ended["id"]).set_result(result)
