"""Gives a replay in a content coding that the retry accepts."""

import gzip
import io
import re
import zlib
from collections.abc import Callable

from .headers import Headers, items, values, varying_by, without
from .responses import Response

MAX_DECODED_BYTES = 16 << 20

# These describe the bytes as they were kept.
OF_THE_BYTES = {"content-encoding", "content-digest", "repr-digest", "digest", "content-md5"}


def negotiate(request: Headers, kept: Response, limit: int) -> Response:
    """A body that cannot be decoded within the limit goes as it is, with its true coding."""
    status, headers, body = kept
    coding = _canonical(", ".join(items(headers, "content-encoding")) or "identity")
    if coding != "identity":
        kept = Response(status, varying_by(headers, "Accept-Encoding"), body)
    accepts = _acceptance(request)
    if accepts(coding) or not body or values(headers, "content-range"):
        return kept
    wanted = next(filter(accepts, ENCODERS), "identity")
    if wanted == coding or (plain := _decode(coding, body, min(limit, MAX_DECODED_BYTES))) is None:
        return kept

    headers = [
        (name, f"W/{value}" if name == "etag" and not value.startswith("W/") else value)
        for name, value in without(headers, OF_THE_BYTES)
    ]
    if wanted != "identity":
        headers.append(("content-encoding", wanted))
    return Response(status, varying_by(headers, "Accept-Encoding"), ENCODERS[wanted](plain))


def _acceptance(request: Headers) -> Callable[[str], bool]:
    """HTTP lets a request without the header take any coding, but such clients decode none."""
    stated = {}
    for item in items(request, "accept-encoding"):
        coding, _, weight = item.partition(";")
        stated[_canonical(coding.strip())] = not re.fullmatch(r"\s*q=0(\.0*)?", weight)
    return lambda coding: stated.get(coding, stated.get("*", coding == "identity"))


def _canonical(coding: str) -> str:
    return "gzip" if coding == "x-gzip" else coding


def _decode(coding: str, body: bytes, limit: int) -> bytes | None:
    try:
        plain = DECODERS[coding](body, limit + 1)
    except Exception:
        # The coding is unknown, its library is not installed, or the body is damaged.
        return None
    return plain if plain is not None and len(plain) <= limit else None


def _inflate(body: bytes, most: int) -> bytes | None:
    decoder = zlib.decompressobj()
    plain = decoder.decompress(body, most)
    return plain if decoder.eof else None


def _unbrotli(body: bytes, most: int) -> bytes | None:
    import brotli

    decoder = brotli.Decompressor()
    plain: bytes = decoder.process(body, output_buffer_limit=most)
    return plain if decoder.is_finished() else None


def _unzstd(body: bytes, most: int) -> bytes | None:
    import zstandard

    # Only the reader can be bounded, and only the decoder notices a frame that is cut short.
    with zstandard.ZstdDecompressor().stream_reader(body, read_across_frames=True) as reader:
        if len(reader.read(most)) == most:
            return None
    decoder = zstandard.ZstdDecompressor().decompressobj()
    plain = decoder.decompress(body)
    return plain if decoder.eof and not decoder.unused_data else None


# Each decodes at most about so many bytes, and gives None for a body that did not end.
DECODERS: dict[str, Callable[[bytes, int], bytes | None]] = {
    "identity": lambda body, _: body,
    "gzip": lambda body, most: gzip.GzipFile(fileobj=io.BytesIO(body)).read(most),
    "deflate": _inflate,
    "br": _unbrotli,
    "zstd": _unzstd,
}
ENCODERS: dict[str, Callable[[bytes], bytes]] = {
    "identity": bytes,
    "gzip": lambda plain: gzip.compress(plain, 1, mtime=0),
    "deflate": lambda plain: zlib.compress(plain, 1),
}
