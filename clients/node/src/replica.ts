// One call to one replica.

import { promisify } from "node:util";
import * as grpc from "@grpc/grpc-js";
import { fromGrpc, LedgerError } from "./errors.js";

/** In PEM. With no `ca`, Node's own authorities are trusted. */
export interface Tls {
  ca?: string | Buffer;
  cert?: string | Buffer;
  key?: string | Buffer;
}

const CONNECT_TIMEOUT_MS = 2000;

const CHANNEL_OPTIONS: grpc.ChannelOptions = {
  // Pings find a frozen replica while a Reserve may rightly be waiting for a minute.
  "grpc.keepalive_time_ms": 2000,
  "grpc.keepalive_timeout_ms": 3000,
  // A call fails at once while its channel backs off, which by default grows to two minutes.
  "grpc.initial_reconnect_backoff_ms": 100,
  "grpc.max_reconnect_backoff_ms": 1000,
  "grpc.max_receive_message_length": -1,
  "grpc.enable_retries": 0,
  "grpc.enable_http_proxy": 0,
  "grpc.service_config_disable_resolution": 1,
};

export class Replica {
  readonly #client: grpc.Client;

  constructor(url: string, tls: Tls | undefined) {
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
    this.#client = new grpc.Client(target, credentials, CHANNEL_OPTIONS);
  }

  async send(
    path: string,
    message: Buffer,
    metadata: grpc.Metadata,
    timeoutMs: number,
  ): Promise<Buffer> {
    await this.#connect();
    const asIs = (bytes: Buffer) => bytes;
    const options = { deadline: Date.now() + timeoutMs };
    return new Promise((resolve, reject) => {
      this.#client.makeUnaryRequest(path, asIs, asIs, message, metadata, options, (error, reply) =>
        error ? reject(fromGrpc(error)) : resolve(reply as Buffer),
      );
    });
  }

  close(): void {
    this.#client.close();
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
