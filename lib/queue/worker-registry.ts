import { sumTokenCounts, type TokenCounts, type WorkerMessage } from './protocol.js';

/** Units that wait in Redis even when no worker is there. */
const MIN_WINDOW = 256;

/** What a job knows of its workers, from their messages. */
export class WorkerRegistry {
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

  record(message: WorkerMessage): void {
    const { worker, type } = message;
    if ('tokens' in message) this.tokens.set(worker, message.tokens);
    if (type === 'status')
      this.present.set(worker, { heardAt: performance.now(), heldUnits: message.heldUnits });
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
    return sumTokenCounts([...this.tokens.values()]);
  }
}
