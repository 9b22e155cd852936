// Calls with next to nothing to compute: the cost of checking arguments and of crossing into native code.
import type { Case } from '../case.js';
import { environmentCase } from './environments.js';
import { type Problem, prepared } from './problem.js';
import { logprobsProblem, sampleProblem } from './sampling.js';
import { policyProblem } from './token-losses.js';

const ONE_ROW = { rows: 1, cols: 16, dtype: 'f32', deviation: 1 } as const;

export function overheadCases(): Case[] {
  const inCache = <Input extends object>(problem: Problem<Input>) =>
    prepared({ ...problem, rotating: [] }, 0);
  const preparers: Record<string, Case['prepare']> = {
    sample: () => inCache(sampleProblem(ONE_ROW)),
    tokenLogprobs: () => inCache(logprobsProblem(ONE_ROW)),
    policyLoss: () => inCache(policyProblem(1)),
    step: environmentCase('CartPole-v1', 1).prepare,
  };
  return Object.entries(preparers).map(([variant, prepare]) => ({
    ...{ race: 'overhead', variant, prepare },
    ...{ amount: { count: 1, unit: 'call' }, phases: [], isSerial: true },
  }));
}
