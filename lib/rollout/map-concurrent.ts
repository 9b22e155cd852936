export interface Admission {
  /** Whether another item may start, with `running` under way. */
  isOpen(running: number): boolean;
  /** `mapConcurrent` sets this. Call it whenever `isOpen` may have become true. */
  onChange?: () => void;
}

/**
 * Runs `work` on many items at once and yields results as they finish, each with its item's index.
 * Items are read only while the consumer is waiting and has taken every result, so a slow consumer stops the
 * reading. After `signal` aborts, or the source fails, what is under way still finishes and is yielded.
 */
export async function* mapConcurrent<Item, Result>(
  items: AsyncIterable<Item>,
  work: (item: Item) => Promise<Result>,
  admission: Admission,
  signal: AbortSignal,
): AsyncGenerator<[result: Result, index: number]> {
  const source = items[Symbol.asyncIterator]();
  const results: [Result, number][] = [];
  const workErrors: unknown[] = [];
  const sourceErrors: unknown[] = [];
  let isReading = false;
  let hasEnded = false;
  let started = 0;
  let running = 0;
  let wake = () => {};
  const change = () =>
    new Promise<void>((resolve) => {
      wake = resolve;
    });

  async function run(item: Item, index: number): Promise<void> {
    running++;
    try {
      results.push([await work(item), index]);
    } catch (error) {
      workErrors.push(error);
    }
    running--;
    wake();
  }

  async function read(): Promise<void> {
    isReading = true;
    try {
      const next = await source.next();
      if (next.done) hasEnded = true;
      else if (!signal.aborted) void run(next.value, started++);
    } catch (error) {
      sourceErrors.push(error);
      hasEnded = true;
    }
    isReading = false;
    wake();
  }

  admission.onChange = () => wake();
  signal.addEventListener('abort', admission.onChange);
  try {
    for (;;) {
      const result = results.shift();
      const isOver = signal.aborted || hasEnded;
      if (result) yield result;
      else if (workErrors.length > 0) throw workErrors[0];
      else if (isOver && running === 0) break;
      else if (!isOver && !isReading && admission.isOpen(running)) void read();
      else await change();
    }
    if (sourceErrors.length > 0) throw sourceErrors[0];
  } finally {
    signal.removeEventListener('abort', admission.onChange);
    // A source that is stuck in a read would never answer, so it is not waited for.
    const closing = source.return?.().catch(() => {});
    if (!isReading) await closing;
  }
}
