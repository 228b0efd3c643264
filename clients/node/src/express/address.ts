// Who the client is, by address.

import { BlockList, isIP, isIPv4, isIPv6, SocketAddress } from "node:net";
import type { Header } from "../messages.js";
import { items } from "./headers.js";

/** Each is an address, or a network such as 10.0.0.0/8. */
export function toNetworks(written: string[]): BlockList {
  const networks = new BlockList();
  for (const network of written) {
    const [, address = "", bits] = /^([^/]*)(?:\/(\d+))?$/.exec(network) ?? [];
    if (!isIP(address)) throw new TypeError(`"${network}" is neither an address nor a network`);
    networks.addSubnet(address, Number(bits ?? (isIPv4(address) ? 32 : 128)), family(address));
  }
  return networks;
}

/** The nearest hop that is not a trusted proxy. Whatever lies beyond it, the client wrote. */
export function clientAddress(
  peer: string,
  headers: Header[],
  trustedProxies: BlockList,
): string | undefined {
  let nearest = parse(peer);
  if (!nearest) return undefined;
  for (const written of items(headers, "x-forwarded-for").reverse()) {
    const hop = parse(written);
    if (!hop || !trustedProxies.check(nearest, family(nearest))) break;
    nearest = hop;
  }
  // An IPv6 client can pick any address of its /64, so that is what counts as one subject.
  return isIPv4(nearest) ? nearest : firstHalf(nearest);
}

function parse(hop: string): string | undefined {
  const withPort = /^\[(.*)\]:\d+$|^([^:]*):\d+$/.exec(hop);
  const address = withPort?.[1] ?? withPort?.[2] ?? hop;
  if (isIPv6(address)) return canonical(address).replace(/^::ffff:(?=\d+\.)/, "");
  return isIPv4(address) ? address : undefined;
}

function firstHalf(address: string): string {
  const [before = [], after = []] = address.split("::").map((half) => half.match(/[^:]+/g) ?? []);
  const groups = [...before, ...Array(8 - before.length - after.length).fill("0"), ...after];
  return `${canonical(`${groups.slice(0, 4).join(":")}::`)}/64`;
}

function canonical(address: string): string {
  return new SocketAddress({ address, family: "ipv6" }).address;
}

function family(address: string): "ipv4" | "ipv6" {
  return isIPv4(address) ? "ipv4" : "ipv6";
}
