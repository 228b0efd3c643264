"""What is particular to Python's stream. tests/clients has the cases that every client shares."""

import asyncio
from contextlib import suppress

import grpc

from processes import PATIENCE
from semel import _background
from semel._stream import CallFailed, Stream
from semel.v1 import ledger_pb2 as pb


def test_a_call_with_less_than_a_second_left_gets_that_time(ledger):
    async def admit(channel):
        stream = Stream(channel, {})
        try:
            # A slow machine may miss some of these deadlines, but not all.
            async with asyncio.timeout(PATIENCE):
                while True:
                    with suppress(CallFailed):
                        return await stream.send(pb.AdmitRequest(scope="hurried"), 0.45, {})
                    if stream.is_closed:
                        stream = Stream(channel, {})
        finally:
            stream.close()

    with grpc.insecure_channel(ledger.url.removeprefix("http://")) as channel:
        assert _background.start(admit(channel)).result().admitted
