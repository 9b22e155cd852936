/** An abort signal that fires when the time is up, or as soon as `outer` does. */
export class Deadline {
  private readonly controller = new AbortController();
  readonly abort = () => this.controller.abort();
  private timer: NodeJS.Timeout | undefined;
  readonly signal = this.controller.signal;

  constructor(
    ms: number,
    private readonly outer?: AbortSignal,
  ) {
    if (outer?.aborted) this.abort();
    outer?.addEventListener('abort', this.abort);
    this.restart(ms);
  }

  restart(ms: number): void {
    clearTimeout(this.timer);
    // If this thread was busy, a result that came in time is still in its queue: let that be read first.
    this.timer = setTimeout(() => setImmediate(() => this.timer && this.abort()), ms);
  }

  clear(): void {
    clearTimeout(this.timer);
    this.timer = undefined;
    this.outer?.removeEventListener('abort', this.abort);
  }
}
