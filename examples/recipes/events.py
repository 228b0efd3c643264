"""A consumer that handles each event once, however often it is delivered."""

import argparse
from pathlib import Path

import semel
from semel.v1 import ledger_pb2 as pb


def deliver(ledger: semel.Client, file: Path) -> None:
    def ship(_attempt: semel.Attempt) -> pb.Response:
        print(f"shipped {file.stem!r}", flush=True)
        return pb.Response()

    request = pb.ReserveRequest(
        key=pb.Key(scope="shipping", value=file.stem),
        payload=pb.Payload(body=file.read_bytes()),
    )
    verdict = ledger.consume(request, ship)
    match verdict.action:
        case semel.Action.ACKNOWLEDGE:
            file.unlink()
        case semel.Action.RETRY:
            print(f"left {file.stem!r} for {verdict.delay:g} s: {verdict.reason}")
        case semel.Action.DEAD_LETTER:
            print(f"set {file.stem!r} aside: {verdict.reason}")
            file.rename(file.with_suffix(".dead"))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("inbox", type=Path, help="a folder with a file named ID.event for each")
    parser.add_argument("--ledger", default="http://127.0.0.1:50051")
    arguments = parser.parse_args()

    with semel.Client(arguments.ledger) as ledger:
        for file in sorted(arguments.inbox.glob("*.event")):
            deliver(ledger, file)


if __name__ == "__main__":
    main()
