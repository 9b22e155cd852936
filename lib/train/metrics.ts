// The numbers of a line of metrics, without their prefix. One that does not apply is NaN.

import { mean, sum } from '../advantages/math/vector.js';
import type { LossMetrics } from '../kernels/loss/policy-loss.js';
import type { Episode } from '../rollout/episode.js';
import { snakeCase } from '../text/names.js';

export type Metrics = Record<string, number>;

export function prefixed(prefix: 'train' | 'eval', metrics: Metrics): Metrics {
  return Object.fromEntries(Object.entries(metrics).map(([name, value]) => [`${prefix}/${name}`, value]));
}

export function finiteOnly(metrics: Metrics): Metrics {
  return Object.fromEntries(Object.entries(metrics).filter(([, value]) => Number.isFinite(value)));
}

/** As little of an episode as the metrics need, since all the held-out ones are in memory together. */
export function toOutcome({ reward, rewardParts, lossMask, entropy, finishReason, error }: Episode) {
  const length = sum(lossMask);
  const nats = entropy?.reduce((total, value, t) => (lossMask[t] ? total + value : total), 0) ?? NaN;
  return { reward, rewardParts, length, nats, isCut: finishReason === 'length', error };
}

export type Outcome = ReturnType<typeof toOutcome>;

export function outcomeMetrics(outcomes: readonly Outcome[]): Metrics {
  const good = outcomes.filter(({ error }) => error === null);
  const parts = new Set(good.flatMap(({ rewardParts }) => Object.keys(rewardParts ?? {})));
  const lengths = good.map(({ length }) => length);
  const partMean = (name: string) => mean(good.flatMap(({ rewardParts }) => rewardParts?.[name] ?? []));
  return {
    reward: mean(good.flatMap(({ reward }) => reward ?? [])),
    ...Object.fromEntries([...parts].sort().map((name) => [`reward_parts/${name}`, partMean(name)])),
    length: mean(lengths),
    truncated: mean(good.map(({ isCut }) => Number(isCut))),
    entropy: sum(good.map(({ nats }) => nats)) / sum(lengths),
    errors: outcomes.length - good.length,
  };
}

/** Weighted means of the loss and of the objective's metrics. */
export function lossMetrics<Result extends { loss: number; metrics: LossMetrics }>(
  results: readonly Result[],
  weigh: (result: Result) => number = () => 1,
): Metrics {
  const average = (of: (result: Result) => number | undefined) =>
    sum(results.map((result) => weigh(result) * (of(result) ?? NaN))) / sum(results.map(weigh));
  const names = Object.keys(results[0]?.metrics ?? {});
  return {
    loss: average(({ loss }) => loss),
    ...Object.fromEntries(names.map((name) => [snakeCase(name), average(({ metrics }) => metrics[name])])),
  };
}
