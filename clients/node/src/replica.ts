// One call to one replica, on a stream or as a unary call.
//
// No call waits for a stream to open. While there is no open stream, calls are unary.

import { promisify } from "node:util";
import * as grpc from "@grpc/grpc-js";
import { fromGrpc, isPassing, LedgerError } from "./errors.js";
import { ErrorReason } from "./generated/semel/v1/ledger_pb.js";
import { type Call, Stream } from "./stream.js";
import { Watch } from "./watch.js";

/** In PEM. With no `ca`, Node's own authorities are trusted. */
export interface Tls {
  ca?: string | Buffer;
  cert?: string | Buffer;
  key?: string | Buffer;
}

const CONNECT_TIMEOUT_MS = 2000;
const PROBE_TIMEOUT_MS = 3000;
/** A stream repays its cost only under load, so it opens once a second has seen this many calls. */
const BUSY_CALLS = 16;
/** How long calls stay unary after a stream failed to open, as it does on version 0.1.0. */
const REFUSED_PAUSE_MS = 5000;
/** A larger request would hold up the calls behind it, so it is sent as a unary call. */
const MAX_STREAMED_BYTES = 16 << 10;

const asIs = (bytes: Buffer) => bytes;

const CHANNEL_OPTIONS: grpc.ChannelOptions = {
  // Otherwise a new channel could be given the frozen connection of the one that it replaces.
  "grpc.use_local_subchannel_pool": 1,
  // A call fails at once while its channel backs off, which by default grows to two minutes.
  "grpc.initial_reconnect_backoff_ms": 100,
  "grpc.max_reconnect_backoff_ms": 1000,
  "grpc.max_receive_message_length": -1,
  "grpc.enable_retries": 0,
  "grpc.enable_http_proxy": 0,
  "grpc.service_config_disable_resolution": 1,
};

export class Replica {
  #client: grpc.Client;
  readonly #newClient: () => grpc.Client;
  readonly #watch = new Watch(
    () => this.#probe(),
    () => this.#reconnect(),
  );
  readonly #authorization: grpc.Metadata;
  #stream: Stream | undefined;
  #openedAt = Number.NEGATIVE_INFINITY;
  #countedSince = Number.NEGATIVE_INFINITY;
  #calls = 0;

  constructor(url: string, tls: Tls | undefined, authorization: grpc.Metadata) {
    this.#authorization = authorization;
    const { protocol, hostname, port } = URL.canParse(url) ? new URL(url) : ({} as Partial<URL>);
    const isSecure = protocol === "https:";
    if (!isSecure && (protocol !== "http:" || tls)) {
      throw new TypeError(
        `${url} must start with https://, or with http:// where there are no TLS settings`,
      );
    }
    const pem = (text?: string | Buffer) => (text === undefined ? null : Buffer.from(text));
    const credentials = isSecure
      ? grpc.credentials.createSsl(pem(tls?.ca), pem(tls?.key), pem(tls?.cert))
      : grpc.credentials.createInsecure();
    const target = `dns:${hostname}:${port || (isSecure ? 443 : 80)}`;
    this.#newClient = () => new grpc.Client(target, credentials, CHANNEL_OPTIONS);
    this.#client = this.#newClient();
  }

  /** Returns the encoded reply. */
  async send(call: Call): Promise<Uint8Array> {
    const field = call.message.length > MAX_STREAMED_BYTES ? undefined : call.streamField;
    const stream = field === undefined ? undefined : this.#openStream();
    if (field === undefined || !stream) return this.#sendUnary(call);
    try {
      return await this.#watch.until(stream.send(field, call), () => stream.cancel());
    } catch (error) {
      // One address may stand for many replicas, so later calls leave one that seems to be failing.
      if (isPassing(error) && error.reason !== ErrorReason.OVERLOADED) stream.close();
      throw error;
    }
  }

  close(): void {
    this.#watch.stop();
    this.#disconnect();
  }

  #reconnect(): void {
    this.#disconnect();
    this.#client = this.#newClient();
  }

  #disconnect(): void {
    this.#stream?.cancel();
    this.#client.close();
  }

  /** Any answer will do, and so will a refusal, as a draining replica takes no connection. */
  #probe(): Promise<boolean> {
    const [path, message] = ["/grpc.health.v1.Health/Check", Buffer.alloc(0)];
    const options = { deadline: Date.now() + PROBE_TIMEOUT_MS };
    return new Promise((resolve) => {
      this.#client.makeUnaryRequest(path, asIs, asIs, message, options, (error) =>
        resolve(error?.code !== grpc.status.DEADLINE_EXCEEDED),
      );
    });
  }

  /** Returns the stream if it is open. Otherwise, a busy client starts to open one. */
  #openStream(): Stream | undefined {
    if (this.#stream?.phase === "open") return this.#stream;
    if (this.#stream?.phase === "opening") return undefined;
    const now = performance.now();
    if (now > this.#countedSince + 1000) [this.#countedSince, this.#calls] = [now, 0];
    const isPaused = !this.#stream?.hasOpened && now < this.#openedAt + REFUSED_PAUSE_MS;
    if (++this.#calls >= BUSY_CALLS && !isPaused) {
      const [path, metadata] = ["/semel.v1.Ledger/Stream", this.#authorization.clone()];
      this.#stream = new Stream(this.#client.makeBidiStreamRequest(path, asIs, asIs, metadata));
      [this.#openedAt, this.#calls] = [now, 0];
    }
    return undefined;
  }

  async #sendUnary({ path, message, timeoutMs, trace }: Call): Promise<Buffer> {
    await this.#connect();
    const metadata = this.#authorization.clone();
    for (const [name, value] of Object.entries(trace)) metadata.set(name, value);
    const options = { deadline: Date.now() + timeoutMs };
    let fail = () => {};
    const reply = new Promise<Buffer>((resolve, reject) => {
      const end: grpc.requestCallback<Buffer> = (error, reply) =>
        error ? reject(fromGrpc(error)) : resolve(reply as Buffer);
      const call = this.#client.makeUnaryRequest(path, asIs, asIs, message, metadata, options, end);
      fail = () => {
        reject(new LedgerError("the replica has stopped answering", grpc.status.UNAVAILABLE));
        call.cancel();
      };
    });
    return this.#watch.until(reply, fail);
  }

  /** grpc-js has no connect timeout, so a call to a silent host would wait out its deadline. */
  async #connect(): Promise<void> {
    const { IDLE, CONNECTING } = grpc.connectivityState;
    const channel = this.#client.getChannel();
    const changeFrom = promisify(channel.watchConnectivityState.bind(channel));
    const deadline = Date.now() + CONNECT_TIMEOUT_MS;
    for (;;) {
      const state = channel.getConnectivityState(true);
      if (state !== IDLE && state !== CONNECTING) return;
      await changeFrom(state, deadline).catch(() => {
        throw new LedgerError("the ledger did not connect in time", grpc.status.UNAVAILABLE);
      });
    }
  }
}
