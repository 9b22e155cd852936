import type { Mailbox } from './mailbox.js';

const MAX_INTERVAL_MS = 1000;

/** Finds a worker that has been in one call for `timeoutMs`. A call costs it nothing: it only looks now and then. */
export class Watchdog {
  private readonly timer: NodeJS.Timeout;

  constructor(mailboxes: readonly Mailbox[], timeoutMs: number, onStuck: (mailbox: Mailbox) => void) {
    const sightings = mailboxes.map(() => ({ progress: null as string | null, since: 0 }));
    const look = (): void => {
      const now = performance.now();
      mailboxes.forEach((mailbox, i) => {
        const progress = mailbox.progress();
        if (progress === null || progress !== sightings[i].progress) sightings[i] = { progress, since: now };
        else if (now - sightings[i].since >= timeoutMs) onStuck(mailbox);
      });
    };
    this.timer = setInterval(look, Math.min(timeoutMs / 4, MAX_INTERVAL_MS)).unref();
  }

  /** Keeps the process alive until `wait` ends. */
  async during(wait: Promise<void>): Promise<void> {
    this.timer.ref();
    await wait;
    this.timer.unref();
  }

  stop(): void {
    clearInterval(this.timer);
  }
}
