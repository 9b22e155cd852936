/** 16 MiB of bits, of which the system commits only the pages in use. */
const MOST_NUMBERS = 2 ** 27;
/** A Set holds at most 2^24 entries. */
const MOST_IN_A_SET = 2 ** 23;

/** Ids that have been seen. Row numbers, and other ids that are small integers, take one bit each. */
export class IdSet {
  readonly #bits = new Uint8Array(MOST_NUMBERS / 8);
  readonly #sets = [new Set<string>()];

  /** False if it was there already. */
  add(id: string): boolean {
    const number = /^(0|[1-9]\d{0,8})$/.test(id) ? Number(id) : MOST_NUMBERS;
    if (number < MOST_NUMBERS) {
      const before = this.#bits[number >> 3];
      this.#bits[number >> 3] |= 1 << (number & 7);
      return this.#bits[number >> 3] !== before;
    }
    if (this.#sets.some((set) => set.has(id))) return false;
    if (this.#sets[0].add(id).size === MOST_IN_A_SET) this.#sets.unshift(new Set());
    return true;
  }
}
