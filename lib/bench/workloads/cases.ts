// Whole rollouts from a cold cache, and a learner's step on one.
import { Engine, type EngineCompletion } from '../../engine/engine.js';
import { Learner, type StepResult } from '../../learner/learner.js';
import type { Checkpoint } from '../../model/checkpoint.js';
import { grpo } from '../../objectives/standard.js';
import { bytes } from '../../text/format.js';
import type { Case, CaseSettings, Resources, Target, Trial, Variant } from '../case.js';
import { floatDtypes, repeat, targetName, variantParts } from '../case.js';
import { BYTES_PER_VALUE, noise } from '../inputs.js';
import { memoryBytes } from '../machine.js';
import type { ModelShape } from '../shapes.js';
import { near, verifyNumber, WrongResult } from '../verify.js';
import { learnerPhases, rolloutPhases, weightCounts } from './cost.js';
import { withRandomModel } from './random-model.js';
import type { Sizes, Workload, WorkloadName } from './workload.js';
import { createWorkload, generate, workloadSizes } from './workload.js';

/** Long generation is left to bench/workloads.ts: shrunk it is not long, and whole it takes minutes. */
const ROLLOUTS: WorkloadName[] = ['group', 'long-prefix', 'one-sequence'];

/** Each is loaded once for all the workloads. Without a checkpoint, the weights are random. */
export class Engines {
  private readonly loaded = new Map<string, Engine>();

  constructor(
    private readonly shape: ModelShape,
    private readonly checkpoint?: Checkpoint,
  ) {}

  /** A checkpoint runs in its own dtype, whichever of the three is asked for. */
  variants(wanted: readonly Variant[]): Variant[] {
    const matrix = this.checkpoint?.tensors.findLast(({ shape }) => shape?.length === 2);
    const own = matrix?.dtype.toLowerCase() as Variant | undefined;
    return [
      ...new Set(
        wanted.map((variant) => (variantParts(variant).precision === 'exact' ? (own ?? variant) : variant)),
      ),
    ];
  }

  async get(variant: Variant, target: Target): Promise<Engine> {
    const key = `${variant} ${targetName(target)}`;
    const { precision, dtype } = variantParts(variant);
    // The ceilings count a step for each token, and drafts would save some by chance.
    const load = (folder: string) =>
      Engine.load(folder, { device: target.device, threads: target.threads, precision, speculation: false });
    const engine =
      this.loaded.get(key) ??
      (await (this.checkpoint ? load(this.checkpoint.folder) : withRandomModel(this.shape, dtype, load)));
    this.loaded.set(key, engine);
    return engine;
  }

  async close(): Promise<void> {
    await Promise.all([...this.loaded.values()].map((engine) => engine.close()));
  }
}

function rolloutTrial(engine: Engine, workload: Workload): Trial {
  const { prompts, n, newTokens } = workload;
  let groups: EngineCompletion[][] = [];
  let rescored: { logprobs: Float32Array }[] | undefined;
  const rescore = async () => {
    await engine.clearCache();
    const scores = prompts.map((prompt, i) =>
      engine.score({ prompt, completions: groups[i].map(({ tokens }) => tokens) }),
    );
    return (await Promise.all(scores)).flat();
  };
  return {
    run: repeat(async () => {
      await engine.clearCache();
      groups = await generate(engine, workload);
    }),
    async verify() {
      rescored ??= await rescore(); // the seed is fixed, so once serves every run
      verifyNumber('the number of samples', groups.flat().length, prompts.length * n);
      for (const [i, { tokens, logprobs }] of groups.flat().entries()) {
        verifyNumber(`the length of sample ${i}`, tokens.length, newTokens);
        const equalsRescored = near(rescored[i].logprobs);
        equalsRescored(`sample ${i}, against its rescoring: logprobs`, logprobs);
      }
    },
  };
}

/** At a learning rate of 0, so that every step does the same work, and every ratio must be exactly 1. */
async function learnerTrial(engine: Engine, workload: Workload, { onClose }: Resources): Promise<Trial> {
  const learner = await Learner.load(engine, { learningRate: 0, seed: 0 });
  onClose(() => learner.close());
  const samples = (await generate(engine, workload)).flat();
  const advantages = noise(samples.length, 1, 1);
  const episodes = samples.map(({ promptTokens, tokens, logprobs }, i) => {
    return { promptIds: promptTokens, completionIds: tokens, logprobs, advantage: advantages[i] };
  });
  const loss = -advantages.reduce((sum, advantage) => sum + advantage, 0) / samples.length;
  const results: StepResult[] = [];
  return {
    run: repeat(async () => results.push(await learner.step(episodes, grpo(), { temperature: 1 }))),
    verify() {
      for (const result of results) {
        if (result.skipped) throw new WrongResult(`the step was skipped: ${result.skipped}`);
        verifyNumber('the KL from the sampler', result.metrics.approxKl, 0);
        verifyNumber('loss', result.loss, loss, 1e-6);
        verifyNumber("the gradient's norm", result.gradientNorm, results[0].gradientNorm);
        if (!(result.gradientNorm > 0)) throw new WrongResult('the gradient is 0');
      }
    },
  };
}

function findSkipReason(shape: ModelShape, { promptLength, newTokens }: Sizes, variant: Variant) {
  const tokens = promptLength + newTokens;
  if (tokens > shape.contextLength) return `its ${tokens} tokens exceed the model's context`;
  const size = weightCounts(shape).weights * BYTES_PER_VALUE[variant];
  return size > memoryBytes() ? `its ${bytes(size)} of weights exceed this machine's memory` : undefined;
}

export function workloadCases(settings: CaseSettings, engines: Engines): Case[] {
  const { shape, shrink, dtypes = ['bf16', 'int8'] } = settings;
  const createCase = (name: WorkloadName | 'learner', variant: Variant): Case => {
    const isLearner = name === 'learner';
    const sizes = workloadSizes(isLearner ? 'group' : name, shrink);
    const { promptCount, promptLength, n, newTokens } = sizes;
    return {
      group: `${name}/${shape.name}/${promptCount}x${promptLength}x${n}x${newTokens}`,
      variant,
      amount: { count: promptCount * n * newTokens, unit: 'token' },
      phases: (isLearner ? learnerPhases : rolloutPhases)(shape, sizes, variant),
      isSlow: true,
      isWorkload: true,
      hasGpuKernel: !isLearner && variantParts(variant).precision === 'exact',
      skipReason: findSkipReason(shape, sizes, variant),
      prepare: (resources) => ({
        async open(target) {
          const engine = await engines.get(variant, target);
          const workload = await createWorkload(sizes, engine.hasTokenizer ? engine.tokenizer : shape.vocab);
          return isLearner ? learnerTrial(engine, workload, resources) : rolloutTrial(engine, workload);
        },
      }),
    };
  };
  return [
    ...ROLLOUTS.flatMap((name) => engines.variants(dtypes).map((variant) => createCase(name, variant))),
    ...engines.variants(floatDtypes(settings, ['bf16'])).map((variant) => createCase('learner', variant)),
  ];
}
