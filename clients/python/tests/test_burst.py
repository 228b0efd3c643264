"""Thousands of calls at once, through one client."""

import asyncio

import semel
from semel.v1 import ledger_pb2 as pb
from works import PAID, SECOND, never

AT_ONCE = 5000
# More calls than a replica takes at once on one connection.
DUPLICATES = 2200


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


def test_duplicates_that_wait_do_not_keep_out_the_commit(processes, tmp_path, reserve):
    url = processes.semel("serve", f"--data-dir={tmp_path}").url
    duplicates = []

    async def main():
        # The Commit has hardly a second chance, so it fails if it queues behind the duplicates.
        async with semel.AsyncClient(url, resend_for=60, commit_for=0) as client:

            async def work(_attempt):
                duplicate = reserve(wait=60 * SECOND)
                duplicates.extend(
                    asyncio.create_task(client.once(duplicate, never)) for _ in range(DUPLICATES)
                )
                await asyncio.sleep(2)
                return PAID

            await client.once(reserve(), work)
            return await asyncio.gather(*duplicates)

    outcomes = {answer.outcome for answer in asyncio.run(main())}
    assert outcomes - {pb.OUTCOME_IN_PROGRESS} == {pb.OUTCOME_REPLAYED}
