// Gives a replay in a content coding that the retry accepts.

import * as zlib from "node:zlib";
import type { Header, Response } from "../messages.js";
import { items, values, varyingBy, without } from "./headers.js";

const MAX_DECODED_BYTES = 16 << 20;

/** These describe the bytes as they were kept. */
const OF_THE_BYTES = ["content-encoding", "content-digest", "repr-digest", "digest", "content-md5"];

type Decoder = (body: Buffer, options: { maxOutputLength: number }) => Buffer;

const DECODERS = new Map<string, Decoder | undefined>([
  ["identity", (body) => body],
  ["gzip", zlib.gunzipSync],
  ["deflate", zlib.inflateSync],
  ["br", zlib.brotliDecompressSync],
  // Node has zstd from 22.15.
  ["zstd", (zlib as { zstdDecompressSync?: Decoder }).zstdDecompressSync],
]);

const ENCODERS = {
  identity: (plain: Buffer) => plain,
  gzip: (plain: Buffer) => zlib.gzipSync(plain, { level: 1 }),
  deflate: (plain: Buffer) => zlib.deflateSync(plain, { level: 1 }),
};

/** A body that cannot be decoded within the limit goes as it is, with its true coding. */
export function negotiate(request: Header[], kept: Response, limit: number): Response {
  const coding = canonical(items(kept.headers, "content-encoding").join() || "identity");
  const varying = varyingBy(kept.headers, "Accept-Encoding");
  const asKept = coding === "identity" ? kept : { ...kept, headers: varying };
  const accepts = acceptance(request);
  const isPartial = values(kept.headers, "content-range").length > 0;
  if (accepts(coding) || kept.body.length === 0 || isPartial) return asKept;

  const wanted = (["identity", "gzip", "deflate"] as const).find(accepts) ?? "identity";
  const plain = wanted !== coding && decode(coding, kept.body, Math.min(limit, MAX_DECODED_BYTES));
  if (!plain) return asKept;

  const headers = without(varying, OF_THE_BYTES).map(weakened);
  if (wanted !== "identity") headers.push(["Content-Encoding", wanted]);
  return { ...kept, headers, body: ENCODERS[wanted](plain) };
}

/** HTTP lets a request without the header take any coding, but such clients decode none. */
function acceptance(request: Header[]): (coding: string) => boolean {
  const stated = new Map<string, boolean>();
  for (const item of items(request, "accept-encoding")) {
    const [coding = "", weight = ""] = item.split(";");
    stated.set(canonical(coding.trim()), !/^q=0(\.0*)?$/.test(weight.trim()));
  }
  return (coding) => stated.get(coding) ?? stated.get("*") ?? coding === "identity";
}

function canonical(coding: string): string {
  return coding === "x-gzip" ? "gzip" : coding;
}

/** Decodes on the event loop, so that many replays at once never have their copies together. */
function decode(coding: string, body: Buffer, maxOutputLength: number): Buffer | undefined {
  try {
    return DECODERS.get(coding)?.(body, { maxOutputLength });
  } catch {
    // The body is damaged, or is over the limit.
    return undefined;
  }
}

/** A strong ETag promises the same bytes. */
function weakened([name, value]: Header): Header {
  return [name, name.toLowerCase() === "etag" && !value.startsWith("W/") ? `W/${value}` : value];
}
