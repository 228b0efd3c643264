"""Stands between a client and a real replica, to watch calls and to lose them."""

from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor

import grpc

from processes import PATIENCE


class Network(grpc.GenericRpcHandler):
    """`before[method]` and `after[method]` are functions that may block, or return true to lose the
    call or its reply.
    """

    def __init__(self, url):
        self.before, self.after = {}, {}
        self.metadata = defaultdict(list)
        self.channel = grpc.insecure_channel(
            url.removeprefix("http://"), [("grpc.enable_http_proxy", 0)]
        )
        self.server = grpc.server(ThreadPoolExecutor(16), [self])
        self.url = f"http://127.0.0.1:{self.server.add_insecure_port('127.0.0.1:0')}"
        self.server.start()

    def close(self):
        self.server.stop(0).wait()
        self.channel.close()

    def service(self, call):
        method = call.method.rpartition("/")[2]

        def meet(faults, context):
            if method in faults and faults[method]():
                context.abort(grpc.StatusCode.UNAVAILABLE, "lost on the network")

        def carry(request, context):
            self.metadata[method].append(dict(call.invocation_metadata))
            meet(self.before, context)
            try:
                reply = self.channel.unary_unary(call.method)(request, PATIENCE)
            except grpc.RpcError as error:
                context.set_trailing_metadata(error.trailing_metadata())
                context.abort(error.code(), error.details())
            meet(self.after, context)
            return reply

        return grpc.unary_unary_rpc_method_handler(carry)


def always():
    return True


def until(event):
    return lambda: not event.wait(PATIENCE)
