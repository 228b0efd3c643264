"""A consumer that handles each event once, however often it is delivered."""

import argparse
import logging
from collections.abc import Callable, Sequence
from datetime import timedelta
from pathlib import Path

import semel
from semel.v1 import ledger_pb2 as pb

Item = pb.BatchRequest.Item

# Only these say that an event was handled. IN_PROGRESS does not: that consumer may yet crash.
DONE = (pb.OUTCOME_REPLAYED, pb.OUTCOME_NOT_REPLAYABLE)

# Nothing extends a batch's holds, so one hold must outlast the handling of a whole batch.
BATCH_SIZE = 50
HOLD = timedelta(minutes=1)

log = logging.getLogger("events")


def consume(ledger: semel.Client, events: Sequence[str], handle: Callable[[str], None]) -> set[str]:
    """Handles the events that are new, in two calls. Returns those that may be acknowledged."""
    events = list(dict.fromkeys(events))
    reserves = [Item(reserve=reserve_request(event)) for event in events]
    done: set[str] = set()
    endings: dict[str, Item] = {}

    for event, result in zip(events, send(ledger, reserves), strict=True):
        if result.reserve.outcome in DONE:
            done.add(event)
        elif result.reserve.outcome == pb.OUTCOME_ACQUIRED:
            endings[event] = run(handle, event, result.reserve.reservation.token)
        else:
            log.warning(
                "%r stays: %s", event, result.failure.message or result.reserve.refusal.code
            )

    for event, result in zip(endings, send(ledger, list(endings.values())), strict=True):
        if result.HasField("commit"):
            done.add(event)
        elif result.HasField("failure"):
            log.error("%r could not be settled: %s", event, result.failure.message)
    return done


def reserve_request(event: str) -> pb.ReserveRequest:
    return pb.ReserveRequest(key=pb.Key(scope="shipping", value=event), hold=HOLD)


def run(handle: Callable[[str], None], event: str, token: str) -> Item:
    """Handles one event, and returns the call that ends its attempt."""
    try:
        handle(event)
    except Exception as error:
        log.exception("%r failed", event)
        no_effect = isinstance(error, semel.NoEffect)
        return Item(release=pb.ReleaseRequest(token=token, no_effect=no_effect))
    return Item(commit=pb.CommitRequest(token=token))


def send(ledger: semel.Client, items: list[Item]) -> Sequence[pb.BatchResponse.Item]:
    return ledger.batch(pb.BatchRequest(items=items)).items if items else []


def ship(event: str) -> None:
    print(f"shipped {event!r}", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("inbox", type=Path, help="a folder with a file named ID.event for each")
    parser.add_argument("--ledger", default="http://127.0.0.1:50051")
    arguments = parser.parse_args()

    deliveries = sorted(file for file in arguments.inbox.iterdir() if file.suffix == ".event")
    with semel.Client(arguments.ledger) as ledger:
        for start in range(0, len(deliveries), BATCH_SIZE):
            batch = {file.stem: file for file in deliveries[start : start + BATCH_SIZE]}
            for event in consume(ledger, list(batch), ship):
                batch[event].unlink(missing_ok=True)


if __name__ == "__main__":
    main()
