package semelhttp

import (
	"net/http"
	"net/netip"
	"slices"
	"strings"
)

func parseNetwork(written string) (netip.Prefix, error) {
	if strings.Contains(written, "/") {
		return netip.ParsePrefix(written)
	}
	address, err := netip.ParseAddr(written)
	return netip.PrefixFrom(address, address.BitLen()), err
}

// clientAddress returns the nearest hop that is not a trusted proxy. Whatever lies beyond that hop,
// the client wrote.
func clientAddress(r *http.Request, trustedProxies []netip.Prefix) string {
	nearest := parseHop(r.RemoteAddr)
	if !nearest.IsValid() {
		return ""
	}
	for _, written := range slices.Backward(items(r.Header, "X-Forwarded-For")) {
		isTrusted := slices.ContainsFunc(trustedProxies, func(proxies netip.Prefix) bool { return proxies.Contains(nearest) })
		hop := parseHop(written)
		if !isTrusted || !hop.IsValid() {
			break
		}
		nearest = hop
	}
	if nearest.Is4() {
		return nearest.String()
	}
	// An IPv6 client can pick any address of its /64, so that network counts as one subject.
	return netip.PrefixFrom(nearest, 64).Masked().String()
}

// parseHop returns an address that is not valid if the hop is no address, with or without a port.
func parseHop(hop string) netip.Addr {
	address, err := netip.ParseAddr(hop)
	if err != nil {
		withPort, _ := netip.ParseAddrPort(hop)
		address = withPort.Addr()
	}
	return address.Unmap().WithZone("")
}
