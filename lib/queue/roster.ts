import type { Letter, TokenCounts } from './protocol.js';

/** Units that wait in Redis even when no worker is there. */
const MIN_WINDOW = 256;

/** What a job knows of its workers, from their letters. */
export class Roster {
  private readonly present = new Map<string, { heardAt: number; heldUnits: number }>();
  private readonly tokens = new Map<string, TokenCounts>();

  constructor(private readonly timeoutMs: number) {}

  get size(): number {
    return this.present.size;
  }

  /** How many units to keep out: those that workers hold, and as many again for them to take next. */
  get window(): number {
    let held = 0;
    for (const { heldUnits } of this.present.values()) held += heldUnits;
    return MIN_WINDOW + 2 * held;
  }

  hear(letter: Letter): void {
    const { worker, type } = letter;
    if ('tokens' in letter) this.tokens.set(worker, letter.tokens);
    if (type === 'status')
      this.present.set(worker, { heardAt: performance.now(), heldUnits: letter.heldUnits });
    if (type === 'leaving' || type === 'refusal') this.present.delete(worker);
  }

  /** Forgets those that have been silent for too long, and names them. */
  dropSilent(): string[] {
    const silent = [...this.present].filter(
      ([, { heardAt }]) => performance.now() - heardAt > this.timeoutMs,
    );
    for (const [worker] of silent) this.present.delete(worker);
    return silent.map(([worker]) => worker);
  }

  /** Of all that have worked on the job. */
  tokenCounts(): TokenCounts {
    const sum = (key: keyof TokenCounts) =>
      [...this.tokens.values()].reduce((all, each) => all + each[key], 0);
    return {
      generatedTokens: sum('generatedTokens'),
      prefilledTokens: sum('prefilledTokens'),
      cachedTokens: sum('cachedTokens'),
    };
  }
}
