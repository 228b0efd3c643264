// Named costs: the estimates of a request, and the true costs that its work states.

/** Amounts by name, such as `{ tokens: 1200 }`. */
export type Costs = Record<string, number | bigint>;

const MAX_AMOUNT = 2n ** 64n - 1n;

export function toAmount(name: string, amount: number | bigint): bigint {
  const isWhole = typeof amount === "bigint" || Number.isSafeInteger(amount);
  if (!isWhole || amount < 0 || amount > MAX_AMOUNT) {
    throw new RangeError(`the cost ${name} must be a whole number from 0 up, not ${amount}`);
  }
  return BigInt(amount);
}

export function toAmounts(costs: Costs = {}): Record<string, bigint> {
  const given = Object.entries(costs).filter(([, amount]) => amount !== undefined);
  return Object.fromEntries(given.map(([name, amount]) => [name, toAmount(name, amount)]));
}

/** The true costs of work that never began. */
export function nothingFor(estimates: Costs): Record<string, bigint> {
  return Object.fromEntries(Object.keys(estimates).map((name) => [name, 0n]));
}
