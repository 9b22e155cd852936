// Tasks whose prompts start alike run next to each other, so that the prefix is still in the cache.
import type { Prompt } from '../../core/policy.js';
import { isConversation } from '../../text/messages.js';
import type { Task } from './task.js';

export const DEFAULT_ORDER_WINDOW = 4096;
/** Of prompts. A window closes early rather than hold more. */
const WINDOW_CHARACTERS = 2 ** 24;
/** A shorter prefix saves too little to leave the input's order for. */
const MIN_SHARED_CHARACTERS = 64;

type Entry<T> = { batch: T; key: string; arrival: number };

/** Reorders within windows of `window` tasks. Batches of several tasks pass through as they come. */
export async function* inPrefixOrder<T extends { tasks: readonly Pick<Task, 'prompt'>[] }>(
  batches: AsyncIterable<T>,
  window = DEFAULT_ORDER_WINDOW,
): AsyncGenerator<T> {
  const entries: Entry<T>[] = [];
  let characters = 0;
  for await (const batch of batches) {
    const key = batch.tasks.length === 1 ? sortKey(batch.tasks[0].prompt) : undefined;
    if (key !== undefined) entries.push({ batch, key, arrival: entries.length });
    characters += key?.length ?? 0;
    if (key === undefined || entries.length >= window || characters >= WINDOW_CHARACTERS) {
      yield* clustered(entries.splice(0));
      characters = 0;
    }
    if (key === undefined) yield batch;
  }
  yield* clustered(entries);
}

function sortKey(prompt: Prompt | undefined): string | undefined {
  if (prompt === undefined || typeof prompt === 'string') return prompt;
  return isConversation(prompt)
    ? JSON.stringify(prompt.map(({ role, content }) => [role, content]))
    : prompt.join();
}

/** Each cluster takes the place of its earliest task, so input that shares nothing keeps its order. */
function clustered<T>(entries: Entry<T>[]): T[] {
  if (entries.length === 0) return [];
  entries.sort((a, b) => (a.key < b.key ? -1 : Number(a.key > b.key)));
  // What all of them share, such as a system prompt, stays cached in any order.
  const common = sharedLength(entries[0].key, entries[entries.length - 1].key);
  const clusters: { arrival: number; batches: T[] }[] = [];
  entries.forEach(({ batch, key, arrival }, i) => {
    const joins = i > 0 && sharedLength(entries[i - 1].key, key) >= common + MIN_SHARED_CHARACTERS;
    if (!joins) clusters.push({ arrival, batches: [] });
    const cluster = clusters[clusters.length - 1];
    cluster.arrival = Math.min(cluster.arrival, arrival);
    cluster.batches.push(batch);
  });
  return clusters.sort((a, b) => a.arrival - b.arrival).flatMap(({ batches }) => batches);
}

function sharedLength(a: string, b: string): number {
  let length = 0;
  while (length < a.length && a.charCodeAt(length) === b.charCodeAt(length)) length++;
  return length;
}
