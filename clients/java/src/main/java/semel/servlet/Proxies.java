package semel.servlet;

import com.google.common.collect.Lists;
import com.google.common.net.InetAddresses;
import java.math.BigInteger;
import java.net.Inet4Address;
import java.net.InetAddress;
import java.util.List;
import java.util.Optional;

/** The proxies that are believed about a client's address. */
final class Proxies {
  private final List<Network> trusted;

  private record Network(InetAddress address, int hostBits) {
    static Network parse(String written) {
      String[] parts = written.split("/", 2);
      var address = InetAddresses.forString(parts[0]);
      int bits = 8 * address.getAddress().length;
      int prefix = parts.length > 1 ? Integer.parseInt(parts[1]) : bits;
      if (prefix < 0 || prefix > bits) {
        throw new IllegalArgumentException("'" + written + "' is no network such as 10.0.0.0/8");
      }
      return new Network(address, bits - prefix);
    }

    boolean has(InetAddress other) {
      return other.getAddress().length == address.getAddress().length
          && prefix(other).equals(prefix(address));
    }

    BigInteger prefix(InetAddress of) {
      return InetAddresses.toBigInteger(of).shiftRight(hostBits).shiftLeft(hostBits);
    }
  }

  Proxies(List<String> networks) {
    trusted = networks.stream().map(Network::parse).toList();
  }

  /** Returns the nearest hop that is not trusted. Whatever lies beyond it, the client wrote. */
  Optional<String> clientAddress(String peer, Headers headers) {
    var nearest = parse(peer);
    for (String written : Lists.reverse(headers.items("x-forwarded-for"))) {
      var hop = parse(written);
      if (nearest.filter(this::isTrusted).isEmpty() || hop.isEmpty()) {
        break;
      }
      nearest = hop;
    }
    return nearest.map(Proxies::subject);
  }

  private boolean isTrusted(InetAddress hop) {
    return trusted.stream().anyMatch(network -> network.has(hop));
  }

  /** An IPv6 client can pick any address of its /64, so that is what counts as one subject. */
  private static String subject(InetAddress address) {
    if (address instanceof Inet4Address) {
      return InetAddresses.toAddrString(address);
    }
    var network = InetAddresses.fromIPv6BigInteger(new Network(address, 64).prefix(address));
    return InetAddresses.toAddrString(network) + "/64";
  }

  private static Optional<InetAddress> parse(String hop) {
    String bare = hop.replaceFirst("^\\[(.*)\\](?::\\d+)?$|^([^:]*):\\d+$", "$1$2");
    return Optional.of(bare.replaceFirst("%.*", ""))
        .filter(InetAddresses::isInetAddress)
        .map(InetAddresses::forString);
  }
}
