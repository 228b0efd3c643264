// Finds a frozen replica, even while a Reserve may rightly be waiting for a minute.
//
// gRPC's own pings would do this, but Node cannot ping a connection that has had a GOAWAY. grpc-js
// then drops that connection, with the calls that the replica was still going to answer.

/** A replica that has calls to answer is probed after this long a silence. */
const PROBE_AFTER_MS = 2000;

export class Watch {
  /** For each call in flight, a way to fail it. */
  readonly #calls = new Set<() => void>();
  readonly #silence = setTimeout(() => this.#check(), PROBE_AFTER_MS).unref();
  readonly #probe: () => Promise<boolean>;
  readonly #onFrozen: () => void;
  #replies = 0;
  #isProbing = false;
  #isStopped = false;

  /** `probe` says whether the replica answered in time. */
  constructor(probe: () => Promise<boolean>, onFrozen: () => void) {
    this.#probe = probe;
    this.#onFrozen = onFrozen;
  }

  async until<Reply>(reply: Promise<Reply>, fail: () => void): Promise<Reply> {
    if (this.#calls.size === 0) this.#silence.refresh();
    this.#calls.add(fail);
    try {
      const answer = await reply;
      this.#replies++;
      this.#silence.refresh();
      return answer;
    } finally {
      this.#calls.delete(fail);
    }
  }

  stop(): void {
    this.#isStopped = true;
  }

  async #check(): Promise<void> {
    if (this.#calls.size === 0 || this.#isProbing || this.#isStopped) return;
    const replies = this.#replies;
    this.#isProbing = true;
    const isAlive = (await this.#probe()) || this.#replies > replies;
    this.#isProbing = false;
    if (!isAlive && !this.#isStopped) {
      for (const fail of this.#calls) fail();
      this.#onFrozen();
    }
    this.#silence.refresh();
  }
}
