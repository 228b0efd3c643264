/** A growing buffer. A list of chunks would cost far more than its bytes where they come singly. */
export class Bytes {
  length = 0;
  #buffer: Buffer = Buffer.of();

  append(chunk: Buffer): void {
    const length = this.length + chunk.length;
    if (length > this.#buffer.length) {
      const larger = Buffer.allocUnsafeSlow(Math.max(length, Math.ceil(this.length * 1.5)));
      this.view().copy(larger);
      this.#buffer = larger;
    }
    chunk.copy(this.#buffer, this.length);
    this.length = length;
  }

  view(): Buffer {
    return this.#buffer.subarray(0, this.length);
  }
}
