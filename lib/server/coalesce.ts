// The engine never waits for us. When it is the faster, an event for every token would starve the other requests.
import type { NewTokens } from '../core/policy.js';

export function concat<T extends Int32Array | Float32Array>(
  type: new (length: number) => T,
  parts: (T | undefined)[],
): T {
  const whole = new type(parts.reduce((sum, part) => sum + (part?.length ?? 0), 0));
  let at = 0;
  for (const part of parts) {
    whole.set(part ?? [], at);
    at += part?.length ?? 0;
  }
  return whole;
}

function merge(list: NewTokens[]): NewTokens {
  const last = list[list.length - 1];
  if (list.length === 1) return last;
  const ints = (read: (news: NewTokens) => Int32Array | undefined) => concat(Int32Array, list.map(read));
  const floats = (read: (news: NewTokens) => Float32Array | undefined) =>
    concat(Float32Array, list.map(read));
  return {
    ...last,
    tokens: ints((news) => news.tokens),
    versions: ints((news) => news.versions),
    logprobs: floats((news) => news.logprobs),
    samplingLogprobs: floats((news) => news.samplingLogprobs),
    entropy: floats((news) => news.entropy),
    rawLogprobs: last.rawLogprobs && floats((news) => news.rawLogprobs),
    topLogprobs: last.topLogprobs && {
      count: last.topLogprobs.count,
      tokens: ints((news) => news.topLogprobs?.tokens),
      logprobs: floats((news) => news.topLogprobs?.logprobs),
    },
  };
}

/** Calls `listener` once for each sample and turn of the event loop, and rejects with what it throws. */
export function coalesce(
  generate: (onTokens: (news: NewTokens) => void) => Promise<unknown>,
  listener: (news: NewTokens) => void,
): Promise<void> {
  return new Promise((resolve, reject) => {
    const pending = new Map<number, NewTokens[]>();
    function flush(): void {
      const lists = [...pending.values()];
      pending.clear();
      try {
        for (const list of lists) listener(merge(list));
      } catch (error) {
        reject(error);
      }
    }
    function add(news: NewTokens): void {
      if (pending.size === 0) setImmediate(flush);
      const list = pending.get(news.index);
      if (list) list.push(news);
      else pending.set(news.index, [news]);
    }
    generate(add)
      .finally(flush)
      .then(() => resolve(), reject);
  });
}
