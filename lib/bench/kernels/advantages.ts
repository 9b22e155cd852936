// One estimator over groups and one over tokens. Both are TypeScript, on one thread.
import { mean } from '../../advantages/math/vector.js';
import { grpo } from '../../advantages/methods/baselines.js';
import { gae } from '../../advantages/methods/returns.js';
import type { Case, CaseSettings } from '../case.js';
import { evenOffsets, noise } from '../inputs.js';
import { near } from '../verify.js';
import { fromProblem, type Problem } from './problem.js';

const GROUPS = 4096;
const GROUP_SIZE = 16;
const TOKENS = 2 ** 18;
const SEQUENCE_LENGTH = 256;
const TOLERANCE = { absolute: 1e-5, relative: 1e-5 };

function grpoProblem(count: number) {
  const rewards = noise(count, 1, 1);
  const input = { rewards, groups: new Int32Array(count).map((_, i) => i / GROUP_SIZE), epsilon: 1e-6 };
  const expected = new Float64Array(count);
  for (let first = 0; first < count; first += GROUP_SIZE) {
    const group = Array.from(rewards.subarray(first, first + GROUP_SIZE));
    const centred = group.map((reward) => reward - mean(group));
    const scale = Math.hypot(...centred) / Math.sqrt(GROUP_SIZE - 1) + input.epsilon;
    for (const [i, value] of centred.entries()) expected[first + i] = value / scale;
  }
  return {
    input,
    rotating: ['rewards', 'groups'],
    expect: () => ({ advantages: near(expected, TOLERANCE) }),
    ours: ({ epsilon, ...batch }) => ({ advantages: grpo(batch, { epsilon }) }),
  } satisfies Problem<typeof input>;
}

function gaeProblem(count: number) {
  const [rewards, values, gamma, lambda] = [noise(count, 0.1, 1), noise(count, 1, 2), 0.99, 0.95];
  const input = { offsets: evenOffsets(count, SEQUENCE_LENGTH), rewards, values, gamma, lambda };
  const expected = new Float64Array(count);
  for (let t = count - 1; t >= 0; t--) {
    const isLast = t === count - 1 || (t + 1) % SEQUENCE_LENGTH === 0;
    expected[t] = rewards[t] - values[t] + (isLast ? 0 : gamma * (values[t + 1] + lambda * expected[t + 1]));
  }
  const returns = expected.map((advantage, t) => advantage + values[t]);
  return {
    input,
    rotating: ['rewards', 'values'],
    expect: () => ({ advantages: near(expected, TOLERANCE), returns: near(returns, TOLERANCE) }),
    ours: ({ gamma, lambda, ...batch }) => gae(batch, { gamma, lambda, whiten: false }),
  } satisfies Problem<typeof input>;
}

export function advantageCases({ shrink }: CaseSettings): Case[] {
  const [samples, tokens] = [Math.ceil(GROUPS / shrink) * GROUP_SIZE, Math.ceil(TOKENS / shrink)];
  const described = (contract: string, count: number, unit: string, arrays: number) => ({
    group: `advantages/${contract}/${count}`,
    contract,
    amount: { count, unit },
    phases: [{ bytes: 4 * arrays * count }],
    isSerial: true,
  });
  return [
    { ...described('grpo', samples, 'sample', 3), prepare: fromProblem(() => grpoProblem(samples)) },
    { ...described('gae', tokens, 'token', 4), prepare: fromProblem(() => gaeProblem(tokens)) },
  ];
}
