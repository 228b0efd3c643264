"""Who the client is, by address."""

import re
from collections.abc import Sequence
from ipaddress import IPv4Address, IPv4Network, IPv6Address, IPv6Network, ip_address

from .headers import Headers, items

Network = IPv4Network | IPv6Network

WITH_PORT = re.compile(r"\[(.*)\]:\d+|([^:]*):\d+")


def client_address(peer: str, headers: Headers, trusted_proxies: Sequence[Network]) -> str | None:
    """The nearest hop that is not a trusted proxy. Whatever lies beyond it, the client wrote."""
    if (nearest := _parse(peer)) is None:
        return None
    for written in reversed(items(headers, "x-forwarded-for")):
        is_trusted = any(nearest in proxies for proxies in trusted_proxies)
        if not is_trusted or (hop := _parse(written)) is None:
            break
        nearest = hop
    # An IPv6 client can pick any address of its /64, so that is what counts as one subject.
    return str(nearest if nearest.version == 4 else IPv6Network((int(nearest), 64), strict=False))


def _parse(hop: str) -> IPv4Address | IPv6Address | None:
    if with_port := WITH_PORT.fullmatch(hop):
        hop = with_port[1] or with_port[2]
    try:
        address = ip_address(hop)
    except ValueError:
        return None
    return address.ipv4_mapped or address if isinstance(address, IPv6Address) else address
