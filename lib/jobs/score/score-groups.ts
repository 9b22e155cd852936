import { setMaxListeners } from 'node:events';
import type { LoggedGroup } from '../../data/logs/sample.js';
import type { NewRow } from '../../data/run/columns.js';
import { mapConcurrent } from '../../rollout/map-concurrent.js';
import type { Models } from './models.js';
import type { Scorer } from './scorer.js';

/** Scores many groups at once, here or on workers. */
export interface GroupScorer {
  /** Yields each item with its place among them. It has no rows if it was cut short, or given up. */
  run<Item extends { unit: LoggedGroup }>(
    items: AsyncIterable<Item>,
    signal: AbortSignal,
  ): AsyncIterable<{ item: Item; index: number; result: NewRow[] | undefined }>;
  tokenCounts: Models['tokenCounts'];
}

export function localScorer(scorer: Scorer, { tokenCounts }: Models, concurrency: number): GroupScorer {
  return {
    tokenCounts,
    async *run<Item extends { unit: LoggedGroup }>(items: AsyncIterable<Item>, signal: AbortSignal) {
      setMaxListeners(0, signal); // one for each sample in flight
      let inFlight = 0;
      async function score(item: Item): Promise<[Item, NewRow[]?]> {
        const { length } = item.unit.samples;
        inFlight += length;
        try {
          return [item, await scorer.score(item.unit, signal)];
        } catch (error) {
          if (!signal.aborted) throw error;
          return [item];
        } finally {
          inFlight -= length;
        }
      }
      const admission = { isOpen: () => inFlight < concurrency };
      for await (const [[item, result], index] of mapConcurrent(items, score, admission, signal))
        yield { item, index, result };
    },
  };
}
