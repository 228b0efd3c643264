"""The middleware's own answers. The policy's come ready-made from the ledger."""

import json
from http import HTTPStatus
from typing import Literal, Self

from ..v1 import ledger_pb2 as pb

ErrorFormat = Literal["envelope", "problem"]


class Refusal(Exception):
    def __init__(self, status: int, code: str, message: str) -> None:
        super().__init__(message)
        self.status = HTTPStatus(status)
        self.code = code

    @classmethod
    def body_too_large(cls, limit: int) -> Self:
        return cls(413, "body_too_large", f"The request's body is over the limit of {limit} bytes.")

    @classmethod
    def ledger_unavailable(cls) -> Self:
        message = "This request was not run. Send it again shortly, with the same key."
        return cls(503, "ledger_unavailable", message)

    def response(self, error_format: ErrorFormat) -> pb.Response:
        status, code = self.status, self.code
        content: dict[str, object]
        if error_format == "problem":
            content_type = "application/problem+json"
            content = {"title": status.phrase, "status": status, "detail": str(self), "code": code}
        else:
            content_type = "application/json"
            content = {"error": {"code": code, "message": str(self)}}
        response = pb.Response(status=status, body=json.dumps(content).encode())
        response.headers.add(name="content-type", value=content_type)
        if status == HTTPStatus.SERVICE_UNAVAILABLE:
            response.headers.add(name="retry-after", value="1")
        return response
