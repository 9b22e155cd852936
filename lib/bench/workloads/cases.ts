// Whole rollouts from a cold cache, and a learner's step on one.
import type { Engine, EngineCompletion } from '../../engine/engine.js';
import { Learner, type StepResult } from '../../learner/learner.js';
import { grpo } from '../../objectives/standard.js';
import { bytes } from '../../text/format.js';
import { type Case, type CaseSettings, floatDtypes, type Target, type Trial, type Variant } from '../case.js';
import { bytesPerWeight } from '../kernels/matmul.js';
import { memoryBytes } from '../machine.js';
import { noise } from '../random.js';
import type { ModelShape } from '../shapes.js';
import { verifyArray, verifyNumber, WrongResult } from '../verify.js';
import { learnerPhases, rolloutPhases, weightCounts } from './cost.js';
import type { Engines } from './engines.js';
import { SHAPES, type Sizes, shrunk, type Workload, workloadOf } from './workload.js';

type Groups = EngineCompletion[][];

const workloadFor = (engine: Engine, sizes: Sizes) =>
  workloadOf(sizes, engine.hasTokenizer ? engine.tokenizer : engine.model.vocabSize);

async function generate(engine: Engine, { prompts, newTokens, ...sampling }: Workload): Promise<Groups> {
  await engine.clearCache();
  const request = { ...sampling, maxTokens: newTokens, ignoreEos: true, seed: 0 };
  return Promise.all(prompts.map((prompt) => engine.generate({ prompt, ...request })));
}

async function rescore(engine: Engine, { prompts }: Workload, groups: Groups) {
  await engine.clearCache();
  const scores = prompts.map((prompt, i) =>
    engine.score({ prompt, completions: groups[i].map(({ tokens }) => tokens) }),
  );
  return (await Promise.all(scores)).flat();
}

async function rolloutTrial(
  engineOn: (target: Target) => Engine,
  targets: readonly Target[],
  sizes: Sizes,
): Promise<Trial> {
  const workload = await workloadFor(engineOn(targets[0]), sizes);
  const latest = new Map<Target, Groups>();
  const scores = new Map<Target, Awaited<ReturnType<typeof rescore>>>();
  return {
    async run(target, calls) {
      for (let call = 0; call < calls; call++) latest.set(target, await generate(engineOn(target), workload));
    },
    // The seed is fixed, so one rescoring serves every run.
    async verify(target) {
      const groups = latest.get(target) as Groups;
      const expected = scores.get(target) ?? (await rescore(engineOn(target), workload, groups));
      scores.set(target, expected);
      verifyNumber('the number of samples', groups.flat().length, sizes.promptCount * sizes.n, 0);
      for (const [i, { tokens, logprobs }] of groups.flat().entries()) {
        verifyNumber(`the length of sample ${i}`, tokens.length, sizes.newTokens, 0);
        verifyArray(`sample ${i}, against its rescoring: logprobs`, logprobs, expected[i].logprobs, {});
      }
    },
  };
}

/** At a learning rate of 0, so that every step does the same work, and every ratio must be exactly 1. */
async function learnerOn(engine: Engine, sizes: Sizes) {
  const learner = await Learner.load(engine, { learningRate: 0, seed: 0 });
  const samples = (await generate(engine, await workloadFor(engine, sizes))).flat();
  const advantages = noise(samples.length, 1, 1);
  const episodes = samples.map(({ promptTokens, tokens, logprobs }, i) => ({
    ...{ promptIds: promptTokens, completionIds: tokens, logprobs, advantage: advantages[i] },
  }));
  const results: StepResult[] = [];
  return {
    step: async () => results.push(await learner.step(episodes, grpo(), { temperature: 1 })),
    close: () => learner.close(),
    verify() {
      const loss = -advantages.reduce((sum, advantage) => sum + advantage, 0) / samples.length;
      for (const result of results) {
        if (result.skipped) throw new WrongResult(`the step was skipped: ${result.skipped}`);
        verifyNumber('the KL from the sampler', result.metrics.approxKl, 0, 0);
        verifyNumber('loss', result.loss, loss, 1e-6);
        verifyNumber("the gradient's norm", result.gradientNorm, results[0].gradientNorm, 0);
        if (!(result.gradientNorm > 0)) throw new WrongResult('the gradient is 0');
      }
    },
  };
}

async function learnerTrial(
  engineOn: (target: Target) => Engine,
  targets: readonly Target[],
  sizes: Sizes,
): Promise<Trial> {
  const learners = new Map<Target, Awaited<ReturnType<typeof learnerOn>>>();
  for (const target of targets) learners.set(target, await learnerOn(engineOn(target), sizes));
  return {
    async run(target, calls) {
      for (let call = 0; call < calls; call++) await learners.get(target)?.step();
    },
    verify: (target) => learners.get(target)?.verify(),
    async close() {
      for (const learner of learners.values()) await learner.close();
    },
  };
}

function obstacleOf(shape: ModelShape, tokens: number, variant: Variant): string | undefined {
  if (tokens > shape.contextLength) return `its ${tokens} tokens exceed the model's context`;
  const size = weightCounts(shape).weights * bytesPerWeight(variant);
  return size > memoryBytes() ? `its ${bytes(size)} of weights exceed this machine's memory` : undefined;
}

export function workloadCases(settings: CaseSettings, engines: Engines): Case[] {
  const { shape, shrink, dtypes = ['bf16', 'int8'] } = settings;
  const caseOf = (name: string, sizes: Sizes, variant: Variant, isLearner: boolean): Case => {
    const { promptCount, promptLength, n, newTokens } = sizes;
    return {
      race: `${name}/${shape.name}/${promptCount}x${promptLength}x${n}x${newTokens}`,
      variant,
      amount: { count: promptCount * n * newTokens, unit: 'token' },
      phases: (isLearner ? learnerPhases : rolloutPhases)(shape, sizes, variant),
      isSlow: true,
      isWorkload: true,
      hasGpuKernel: !isLearner && variant !== 'int8',
      obstacle: obstacleOf(shape, promptLength + newTokens, variant),
      prepare: () => ({
        async open(_, targets) {
          await engines.load(variant, targets);
          return (isLearner ? learnerTrial : rolloutTrial)(
            (target) => engines.get(variant, target),
            targets,
            sizes,
          );
        },
      }),
    };
  };
  return [
    ...Object.entries(SHAPES).flatMap(([name, sizes]) =>
      engines.variants(dtypes).map((variant) => caseOf(name, shrunk(sizes, shrink), variant, false)),
    ),
    ...engines
      .variants(floatDtypes(settings, ['bf16']))
      .map((variant) => caseOf('learner', shrunk(SHAPES.group, shrink), variant, true)),
  ];
}
