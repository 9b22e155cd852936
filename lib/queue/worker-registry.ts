import { CoppiceError } from '../core/errors.js';
import { sumBy } from '../core/lists.js';
import { type QueueObserver, sumTokenCounts, type TokenCounts, type WorkerMessage } from './protocol.js';

/** Units that wait in Redis even when no worker is there. */
const MIN_WINDOW = 256;

/** What a job knows of its workers from their messages, and tells its user. */
export class WorkerRegistry {
  /** The user has been told that there are none. */
  isLacking = false;
  private readonly present = new Map<string, { heardAt: number; heldUnits: number }>();
  private readonly tokens = new Map<string, TokenCounts>();
  private readonly warnings = new Set<string>();

  constructor(private readonly observer: QueueObserver) {}

  /** How many units to keep out: those that workers hold, and as many again for them to take next. */
  get window(): number {
    return MIN_WINDOW + 2 * sumBy([...this.present.values()], ({ heldUnits }) => heldUnits);
  }

  /** Throws what would have ended the job on one machine. */
  record(message: WorkerMessage): void {
    const { worker, type } = message;
    if ('tokens' in message) this.tokens.set(worker, message.tokens);
    if (type === 'failure') throw new CoppiceError(message.code, `${message.message} (on worker ${worker})`);
    if (type === 'warning') this.warn(`worker ${worker}: ${message.message}`);
    if (type === 'refusal') this.warn(`worker ${worker} refuses the job: ${message.message}`);
    if (type === 'leaving' || type === 'refusal') this.present.delete(worker);
    if (type === 'loading' && this.present.size === 0)
      this.observer.onNotice(`worker ${worker} is loading the job`);
    if (type !== 'status') return;
    this.present.set(worker, { heardAt: performance.now(), heldUnits: message.heldUnits });
    if (this.isLacking) this.observer.onNotice(`worker ${worker} has joined`);
    this.isLacking = false;
  }

  /** Forgets those that have been silent for too long. */
  dropSilent(timeoutMs: number, queueName: string): void {
    for (const [worker, { heardAt }] of this.present) {
      if (performance.now() - heardAt <= timeoutMs) continue;
      this.present.delete(worker);
      this.warn(`worker ${worker} is lost; others will redo its work`);
    }
    if (this.present.size > 0 || this.isLacking) return;
    this.isLacking = true;
    this.observer.onNotice(`waiting for workers; start some with: coppice worker --queue ${queueName}`);
  }

  /** Of all that have worked on the job. */
  tokenCounts(): TokenCounts {
    return sumTokenCounts([...this.tokens.values()]);
  }

  private warn(message: string): void {
    if (!this.warnings.has(message)) this.observer.onWarning(message);
    this.warnings.add(message);
  }
}
