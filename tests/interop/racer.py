"""The Python racer. test_race.py says what a racer does."""

import asyncio
import json
import os
import sys
from datetime import timedelta

import semel
from semel.v1 import ledger_pb2 as pb


async def main():
    async with semel.AsyncClient(os.environ["REPLICAS"]) as client, asyncio.TaskGroup() as payouts:
        while order := await asyncio.to_thread(sys.stdin.readline):
            payouts.create_task(report(client, *order.split()))


async def report(client, key, amount):
    try:
        print(json.dumps(await pay(client, key, amount)), flush=True)
    except Exception as error:
        print(json.dumps({"error": repr(error)}), flush=True)


async def pay(client, key, amount):
    sent = json.dumps({"to": "Zoë", "amount": float(amount)})
    request = pb.ReserveRequest(
        key=pb.Key(scope="interop", value=key),
        payload=pb.Payload(content_type="application/json", body=sent.encode()),
        wait=timedelta(seconds=60),
    )
    answer = await client.once(request, lambda _: call_bank(key))
    return {
        "key": key,
        "sent": sent,
        "outcome": answer.outcome,
        "status": answer.response.status,
        "headers": [(header.name, header.value) for header in answer.response.headers],
        "body": answer.response.body.hex(),
    }


async def call_bank(key):
    reader, writer = await asyncio.open_connection(*os.environ["BANK"].split(":"))
    writer.write(f"python {key}\n".encode())
    receipt = await reader.read()
    writer.close()
    return pb.Response(status=201, headers=[{"name": "Paid-By", "value": "python"}], body=receipt)


if __name__ == "__main__":
    asyncio.run(main())
