// Memory for bodies, which all requests share and which a stalled one cannot keep.

export class Budget {
  free: number;
  /** The rooms of bodies that are still on their way, the longest idle first. */
  readonly unfinished = new Map<Room, () => void>();

  constructor(readonly size: number) {
    this.free = size;
  }
}

/** One body's part of a budget. It follows the bytes as they come, not as they are announced. */
export class Room {
  #size = 0;

  constructor(private readonly budget: Budget) {}

  /** Evicts the longest idle bodies if it must. Until `finish`, this one may be evicted. */
  grow(more: number, onEviction: () => void): boolean {
    const { budget } = this;
    if (more === 0) return true;
    this.finish();
    for (const [idle, tell] of budget.unfinished) {
      if (budget.free >= more) break;
      idle.giveBack();
      tell();
    }
    if (budget.free < more) return false;
    budget.free -= more;
    this.#size += more;
    budget.unfinished.set(this, onEviction);
    return true;
  }

  finish(): void {
    this.budget.unfinished.delete(this);
  }

  giveBack(): void {
    this.finish();
    this.budget.free += this.#size;
    this.#size = 0;
  }
}
