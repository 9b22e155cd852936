import { createHash } from 'node:crypto';

/** A stream that is a function of its key: SHA-256 of the key and a counter. Published rows rely on it never changing. */
export class Random {
  private block = Buffer.alloc(0);
  private drawn = 0;

  constructor(private readonly key: string) {}

  /** In [0, 1). */
  uniform(): number {
    const offset = (this.drawn % 5) * 6; // a digest holds five draws of 48 bits
    if (offset === 0) this.block = createHash('sha256').update(`${this.key}:${this.drawn}`).digest();
    this.drawn++;
    return this.block.readUIntBE(offset, 6) / 2 ** 48;
  }

  /** Both ends included. */
  integer(min: number, max: number): number {
    return min + Math.floor(this.uniform() * (max - min + 1));
  }

  pick<T>(choices: readonly T[]): T {
    return choices[this.integer(0, choices.length - 1)];
  }

  /** 2.3 becomes 3 three times in ten, else 2, so that a mean size follows the difficulty smoothly. */
  round(value: number): number {
    return Math.floor(value + this.uniform());
  }
}
