"""Receipts for an API behind the gateway, made from the manual and none of the client's code.

It runs the very statements that docs/reference/receipts.md prints.
"""

import json
import re
from pathlib import Path

from psycopg.errors import SerializationFailure
from psycopg.rows import namedtuple_row

from semel.v1.ledger_pb2 import Header, Response

MANUAL = (Path(__file__).parents[3] / "docs/reference/receipts.md").read_text()
SQL = dict(re.findall(r"```sql\n-- (\w+)\n(.*?)```", MANUAL, re.DOTALL))
NO_EFFECT = [Header(name="semel-no-effect", value="true")]


def with_receipt(pool, headers, work):
    key_id = headers["semel-key-id"]
    values = {
        "record_id": headers["semel-record-id"],
        "key_id": key_id,
        "first_key_id": key_id[:32] + "0" * 16,
        "last_key_id": key_id[:32] + "f" * 16,
        "fingerprint": headers["semel-fingerprint"],
        "attempt": int(headers["semel-attempt"]),
        "fence": int(headers["semel-fence"]),
        "retention": int(headers["semel-retention"]),
    }
    with pool.connection() as connection:

        def run(name, **more):
            cursor = connection.cursor(row_factory=namedtuple_row)
            return cursor.execute(re.sub(r":(\w+)", r"%(\1)s", SQL[name]), values | more)

        while True:
            rows = run("FIND").fetchall()
            connection.commit()
            if answer := judge(values, rows):
                return answer
            try:
                if rows:
                    run("RETIRE")
                    run("UNBAR")
                if opened := run("OPEN").fetchone():
                    values["transaction_id"] = opened.transaction_id
                    break
            except SerializationFailure:
                pass
            connection.rollback()

        response = work(connection)
        pairs = json.dumps([[header.name, header.value] for header in response.headers])
        kept = {"status": response.status, "headers": pairs, "body": response.body}
        assert run("FILL", gives_back_claims=False, **kept).rowcount
        return response


def judge(values, rows):
    def shared(row):
        return set(row.fingerprint.split()) & set(values["fingerprint"].split())

    own = [row for row in rows if row.record_id == values["record_id"]]
    live = [row for row in rows if row.key_id and not row.is_expired]
    same = [row for row in live if any(len(word) == 32 for word in shared(row))]
    for row in [row for row in own if row.fingerprint is not None] + same:
        headers = [Header(name=name, value=value) for name, value in json.loads(row.headers)]
        return Response(status=row.status, headers=headers, body=row.body)
    is_per_scope = values["key_id"].endswith("0" * 16)
    if any(is_per_scope or shared(row) or row.key_id == values["key_id"] for row in live):
        return Response(status=409, headers=NO_EFFECT, body=b"idempotency_conflict")
    if any(row.attempt >= values["attempt"] for row in own):
        return Response(status=503, headers=NO_EFFECT)
    return None
