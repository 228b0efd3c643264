/** Lets only so many calls run at once. The others wait, in the order in which they came. */
export class Places {
  readonly #waiting = new Set<() => void>();

  constructor(private free: number) {}

  async run<Result>(call: () => Promise<Result>): Promise<Result> {
    if (this.free > 0) this.free--;
    else await new Promise<void>((resolve) => this.#waiting.add(resolve));
    try {
      return await call();
    } finally {
      const [next] = this.#waiting;
      if (next && this.#waiting.delete(next)) next();
      else this.free++;
    }
  }
}
