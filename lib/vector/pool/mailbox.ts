// A ring of orders in shared memory, from the main thread to one worker. The worker carries them out in
// turn, so the same ring also tells which are done. Counters wrap around, and are compared by difference.
import { shared } from '../arrays.js';
import type { Order } from '../stepper.js';
import type { Watch } from './waiting.js';

// Words that different threads write lie a pair of cache lines apart.
const SENT = 0;
const DONE = 32;
const CALL = 64;
const RING = 96;
/** order, first, end */
const ENTRY_WORDS = 3;

export class Mailbox {
  private readonly mask: number;
  /** Orders that this side has posted, or carried out. */
  private cursor = 0;
  /** Orders whose results the main thread has taken. */
  private taken = 0;

  constructor(readonly words: Int32Array) {
    this.mask = (words.length - RING) / ENTRY_WORDS - 1;
  }

  /** With room for a step and a reset of each environment. */
  static forEnvironments(count: number): Mailbox {
    const capacity = 2 ** Math.ceil(Math.log2(2 * count));
    return new Mailbox(shared(Int32Array, RING + capacity * ENTRY_WORDS));
  }

  // The main thread's side.

  /** The worker sees it after `flush`. */
  post(order: Order, first: number, end: number): void {
    const entry = this.entryAt(this.cursor);
    this.words[entry] = order;
    this.words[entry + 1] = first;
    this.words[entry + 2] = end;
    this.cursor = (this.cursor + 1) | 0;
  }

  flush(): void {
    if (Atomics.exchange(this.words, SENT, this.cursor) !== this.cursor) Atomics.notify(this.words, SENT);
  }

  /** The first environment of the oldest order that is done and not yet taken, or -1. */
  take(): number {
    if (this.taken === Atomics.load(this.words, DONE)) return -1;
    const env = this.words[this.entryAt(this.taken) + 1];
    this.taken = (this.taken + 1) | 0;
    return env;
  }

  takeAll(): void {
    this.taken = this.cursor;
  }

  /** Null while the worker is idle. Otherwise it changes with every call of the user's code. */
  progress(): string | null {
    const done = Atomics.load(this.words, DONE);
    return done === this.cursor ? null : `${done} ${Atomics.load(this.words, CALL)}`;
  }

  /** The latest call of the user's code, for messages. */
  describeCall(): string {
    const call = Atomics.load(this.words, CALL);
    return `${call & 1 ? 'reset' : 'step'} of environment ${call >> 1}`;
  }

  // The worker's side.

  noteCall(env: number, method: 'reset' | 'step'): void {
    this.words[CALL] = 2 * env + (method === 'reset' ? 1 : 0);
  }

  /** The word that changes when an order comes, and its value until then. */
  nextOrder(): Watch {
    return { words: this.words, index: SENT, value: this.cursor };
  }

  /** Carries out the next order. False if there is none. */
  serve(shard: { run(order: Order, first: number, end: number): void }): boolean {
    const { words } = this;
    if (Atomics.load(words, SENT) === this.cursor) return false;
    const entry = this.entryAt(this.cursor);
    shard.run(words[entry] as Order, words[entry + 1], words[entry + 2]);
    this.cursor = (this.cursor + 1) | 0;
    Atomics.store(words, DONE, this.cursor);
    return true;
  }

  private entryAt(counter: number): number {
    return RING + (counter & this.mask) * ENTRY_WORDS;
  }
}
