"""Thousands of calls at once, through one client."""

import asyncio

import semel
from semel.v1 import ledger_pb2 as pb

AT_ONCE = 5000


def test_in_a_burst_what_ran_replays_and_what_was_refused_can_run(processes, tmp_path, reserve):
    url = processes.semel("serve", f"--data-dir={tmp_path}").url
    runs = [0] * AT_ONCE

    async def send(client, number):
        async def work(_attempt):
            runs[number] += 1
            await asyncio.sleep(0.5)
            return pb.Response(body=b"%d" % number)

        return await client.once(reserve(str(number)), work)

    async def burst():
        async with semel.AsyncClient(url) as client:
            sends = (send(client, number) for number in range(AT_ONCE))
            return await asyncio.gather(*sends, return_exceptions=True)

    async def retry():
        async with semel.AsyncClient(url, resend_for=60) as client:
            return await asyncio.gather(*(send(client, number) for number in range(AT_ONCE)))

    errors = {type(answer) for answer in asyncio.run(burst()) if isinstance(answer, Exception)}
    assert errors <= {semel.NotReserved}
    bodies = [answer.response.body for answer in asyncio.run(retry())]
    assert bodies == [b"%d" % number for number in range(AT_ONCE)]
    assert set(runs) == {1}
