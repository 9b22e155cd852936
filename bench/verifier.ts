// Checks that a system did all of a workload, and did it right.
import assert from 'node:assert/strict';
import { isDeepStrictEqual } from 'node:util';
import type { Workload } from '../lib/bench/workloads/workload.js';
import type { EngineOptions } from '../lib/index.js';
import type { Judge, Sample, System } from './systems/coppice.js';

/** Whole samples are rescored, and always one. */
const MOST_RESCORED = { samples: 4, tokens: 1024 };

type Scorer = Pick<Judge, 'verify' | 'close'>;
/** Coppice has `options`. */
type Checked = Pick<System, 'tolerance'> & { options?: EngineOptions };

export function verifyLengths(samples: Sample[], workload: Workload, eosTokens: readonly number[]): void {
  const { prompts, n, newTokens, ignoreEos } = workload;
  const count = prompts.length * n;
  assert(samples.length === count, `${samples.length} of ${count} samples came back`);
  for (const [i, { tokens, logprobs }] of samples.entries()) {
    const eosAt = ignoreEos ? -1 : tokens.findIndex((token) => eosTokens.includes(token));
    const length = Math.min(eosAt + 1 || newTokens, newTokens);
    assert(tokens.length === length, `sample ${i} has ${tokens.length} tokens, not ${length}`);
    assert(logprobs.length === length, `sample ${i} has ${logprobs.length} logprobs, not ${length}`);
  }
}

/** Checks the logprobs of the runs of one workload. The first samples that it sees must be the default Coppice's. */
export class Verifier {
  private readonly exact: Scorer;
  private readonly verified = new Map<Checked, { samples: Sample[]; gap: number }>();
  private defaultSamples: Sample[] | undefined;

  constructor(
    private readonly workload: Workload,
    private readonly createJudge: (options?: EngineOptions) => Scorer,
    /** Multiplies the tolerances. */
    private readonly lenience = 1,
  ) {
    this.exact = createJudge();
  }

  /** Returns the mean distance of the logprobs from the exact ones. */
  async verify(system: Checked, samples: Sample[]): Promise<number> {
    if (system.tolerance === 0 && this.defaultSamples) {
      assert(
        isDeepStrictEqual(samples, this.defaultSamples),
        "its samples or logprobs differ from the default's",
      );
      return 0;
    }
    this.defaultSamples ??= samples;
    const earlier = this.verified.get(system);
    if (earlier && isDeepStrictEqual(samples, earlier.samples)) return earlier.gap;
    assert(!(earlier && system.options), 'its samples or logprobs differ from those of its first run');
    const gap = await this.rescore(system, samples);
    this.verified.set(system, { samples, gap });
    return gap;
  }

  private async rescore({ tolerance, options }: Checked, samples: Sample[]): Promise<number> {
    const { prompts, n } = this.workload;
    const prompt = prompts[prompts.length - 1];
    const last = samples.slice(-Math.min(n, MOST_RESCORED.samples));
    while (last.length > 1 && last.flatMap(({ tokens }) => tokens).length > MOST_RESCORED.tokens)
      last.shift();
    if (options && tolerance > 0) {
      // In every precision, what Coppice samples and what it scores have the same bits.
      const own = this.createJudge(options);
      await own.verify(prompt, last, 0).finally(() => own.close());
    }
    return this.exact.verify(prompt, last, tolerance * this.lenience);
  }

  close(): Promise<void> {
    return this.exact.close();
  }
}
