// KL divergences in nats a token, from the logprobs that `coppice score` stores beside the policy's.
import type { RunRow } from '../../data/run/columns.js';
import { type Estimate, TaskMean } from './estimate.js';
import { eachSampled, perToken } from './measure.js';

/** The columns of p and q in KL(p || q). The estimate holds when p wrote the samples. */
const PAIRS = {
  reference: ['logprobs', 'ref_logprobs'],
  behavior: ['behavior_logprobs', 'logprobs'],
  logged: ['logged_logprobs', 'logprobs'],
} as const;

export type OtherModel = keyof typeof PAIRS;

export interface Divergence {
  /** The mean of log p - log q. */
  k1: Estimate;
  /** The mean of q/p - 1 - log(q/p), which is never negative. */
  k3: Estimate | null;
}

export class Divergences {
  private readonly pairs = Object.entries(PAIRS).map(([name, [p, q]]) => ({
    ...{ name, p, q },
    ...{ k1: new TaskMean(), k3: new TaskMean() },
  }));

  add(rows: readonly RunRow[]): void {
    for (const { p, q, k1, k3 } of this.pairs) {
      let [tokens, k1Sum, k3Sum] = [0, 0, 0];
      for (const row of rows) {
        const logQ = perToken(row, row[q]);
        if (!logQ) continue;
        eachSampled(row, row[p], (logP, at) => {
          if (!Number.isFinite(logQ[at])) return;
          const gap = logP - logQ[at];
          tokens++;
          k1Sum += gap;
          k3Sum += Math.expm1(-gap) + gap;
        });
      }
      k1.add(k1Sum, tokens);
      k3.add(k3Sum, tokens);
    }
  }

  list(): Partial<Record<OtherModel, Divergence>> {
    const all = this.pairs.map(
      ({ name, k1, k3 }) => [name, { k1: k1.estimate(), k3: k3.estimate() }] as const,
    );
    return Object.fromEntries(all.filter(([, { k1 }]) => k1));
  }
}
