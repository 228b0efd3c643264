//! Who the client is, by address.

use std::net::{IpAddr, SocketAddr};

use http::HeaderMap;
use ipnet::{IpNet, Ipv6Net};

use super::headers::{X_FORWARDED_FOR, list};

/// The nearest hop that is not a trusted proxy. Whatever lies beyond it, the client wrote.
pub fn client(peer: IpAddr, headers: &HeaderMap, trusted_proxies: &[IpNet]) -> IpAddr {
    let mut hops = list(headers, &X_FORWARDED_FOR).rev();
    let mut nearest = peer.to_canonical();
    while trusted_proxies.iter().any(|proxies| proxies.contains(&nearest))
        && let Some(hop) = hops.next().and_then(parse_hop)
    {
        nearest = hop.to_canonical();
    }
    nearest
}

/// An IPv6 client can pick any address of its /64, so that is what counts as one subject.
pub fn subject(address: IpAddr) -> String {
    match address {
        IpAddr::V4(address) => address.to_string(),
        IpAddr::V6(address) => Ipv6Net::new_assert(address, 64).trunc().to_string(),
    }
}

fn parse_hop(hop: &[u8]) -> Option<IpAddr> {
    let hop = str::from_utf8(hop).ok()?;
    hop.parse().or_else(|_| hop.parse().map(|with_port: SocketAddr| with_port.ip())).ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn subject_of(peer: &str, forwarded_for: &[&str]) -> String {
        let headers = forwarded_for.iter().map(|hops| (X_FORWARDED_FOR, hops.parse().unwrap()));
        let trusted = ["10.0.0.0/8".parse().unwrap()];
        subject(client(peer.parse().unwrap(), &headers.collect(), &trusted))
    }

    #[test]
    fn only_trusted_proxies_are_believed() {
        let hops = ["198.51.100.9, 203.0.113.7"];
        assert_eq!(subject_of("10.0.0.1", &hops), "203.0.113.7");
        assert_eq!(subject_of("192.0.2.1", &hops), "192.0.2.1");
        assert_eq!(
            subject_of("10.0.0.1", &["198.51.100.9", "203.0.113.7, 10.2.2.2"]),
            "203.0.113.7"
        );
    }

    #[test]
    fn an_unreadable_hop_ends_the_search() {
        assert_eq!(subject_of("10.0.0.1", &["198.51.100.9, unknown"]), "10.0.0.1");
        assert_eq!(subject_of("10.0.0.1", &[]), "10.0.0.1");
    }

    #[test]
    fn one_client_is_one_subject_however_it_is_written() {
        assert_eq!(subject_of("2001:db8::1", &[]), "2001:db8::/64");
        assert_eq!(subject_of("10.0.0.1", &["[2001:DB8::2]:443"]), "2001:db8::/64");
        assert_eq!(subject_of("::ffff:10.0.0.1", &["::ffff:203.0.113.7"]), "203.0.113.7");
        assert_eq!(subject_of("10.0.0.1", &["203.0.113.7:50412"]), "203.0.113.7");
    }
}
