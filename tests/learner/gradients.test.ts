import { describe, expect, test, vi } from 'vitest';
import { type Experience, type Learner, type Objective, objectives, strategies } from '../../lib/index.js';
import { cpuInfo } from '../../lib/kernels/device.js';
import { expectClose } from '../expect.js';
import { editTensors, FAMILIES, fixture, temporaryFolder } from '../model/support.js';
import { ids, openLearner, relativeError, sampleEpisodes, unversioned, warmLearner } from './support.js';

const tree = strategies.treeRl({ chains: 2, forks: 2, branches: 1 });
const group = strategies.group({ n: 4 });
const summed = objectives.sft({ aggregate: 'sum' });

function distinctPrefixes(episodes: readonly Experience[]): number {
  const prefixes = episodes.flatMap(({ promptIds, completionIds }) => {
    const inputs = [...(promptIds ?? []), ...completionIds].slice(0, -1);
    return inputs.map((_, end) => inputs.slice(0, end + 1).join());
  });
  return new Set(prefixes).size;
}

async function reopened(learner: Learner, family: string, options = {}) {
  const adapter = temporaryFolder();
  await learner.save(adapter);
  return openLearner(fixture(family), { adapter, ...options });
}

describe.for(FAMILIES)('%s', (family) => {
  test("the gradient is the slope of the engine's own scores", async () => {
    const learner = await warmLearner(family);
    const episode = { promptIds: ids(19, 1), completionIds: ids(53, 7) };
    const { gradients } = await learner.gradients([episode], summed);
    const lossAfter = async (name: string, step: number) => {
      const folder = temporaryFolder();
      await learner.save(folder);
      const move = ({ [name]: { data } }: Record<string, { data: Buffer }>) =>
        gradients[name].data.forEach(
          (slope, i) => void data.writeFloatLE(data.readFloatLE(4 * i) + step * slope, 4 * i),
        );
      editTensors(folder, move, 'adapter_model.safetensors');
      await learner.engine.loadAdapter('moved', folder);
      const request = { prompt: episode.promptIds, completions: [episode.completionIds], adapter: 'moved' };
      return -(await learner.engine.score(request))[0].logprobs.reduce((a, b) => a + b);
    };
    for (const name of Object.keys(gradients).filter((each) => each.includes('.0.'))) {
      const squares = gradients[name].data.reduce((sum, slope) => sum + slope * slope, 0);
      const step = 2e-3 / Math.sqrt(squares);
      const slope = ((await lossAfter(name, step)) - (await lossAfter(name, -step))) / (2 * step);
      expectClose([slope / squares], [1], 0.01);
    }
  });

  test('a tree gives the sum of its episodes, computing each token once', async () => {
    const learner = await warmLearner(family);
    const episodes = await sampleEpisodes(learner, tree);
    const { gradients, ...whole } = await learner.gradients(episodes, summed);
    const expected = Object.fromEntries(
      Object.entries(gradients).map(([name, { data }]) => [name, { data: new Float64Array(data.length) }]),
    );
    for (const episode of episodes) {
      for (const [name, { data }] of Object.entries((await learner.gradients([episode], summed)).gradients))
        for (const [i, slope] of data.entries()) expected[name].data[i] += slope;
    }
    expect(relativeError(gradients, expected)).toBeLessThan(1e-5);
    const once = distinctPrefixes(episodes);
    expect(whole).toMatchObject({ forwardTokens: once, backwardTokens: once, recomputedTokens: 0 });
  });

  test.for([1, 60_000, 2 ** 30])(
    'the ratio is exactly 1 on the first update, in %i bytes',
    async (activationBytes) => {
      const learner = await warmLearner(family, { activationBytes });
      const objective = {
        ...objectives.grpo(),
        metrics: { gap: ['abs', ['sub', 'logprobs', 'oldLogprobs']] },
      } as Objective;
      for (const strategy of [group, tree]) {
        const episodes = unversioned(await sampleEpisodes(learner, strategy));
        expect((await learner.step(episodes, objective)).metrics).toMatchObject({ ratio: 1, gap: 0 });
        expect((await learner.step(episodes, objective)).metrics.gap).toBeGreaterThan(0);
      }
    },
  );
});

test('threads change no bit, and less memory or another instruction set only the rounding', async () => {
  const learner = await warmLearner('qwen3');
  const episodes = unversioned(await sampleEpisodes(learner, tree));
  const gradientsWith = async (options: object) =>
    (await reopened(learner, 'qwen3', options)).gradients(episodes, objectives.grpo(), { temperature: 0.8 });
  const { gradients } = await gradientsWith({ threads: 1 });
  expect((await gradientsWith({ threads: 5 })).gradients).toEqual(gradients);
  for (const activationBytes of [1, 100_000]) {
    const tight = await gradientsWith({ activationBytes });
    expect(tight.recomputedTokens).toBeGreaterThan(0);
    expect(relativeError(tight.gradients, gradients)).toBeLessThan(1e-5);
  }
  for (const instructionSet of cpuInfo().available) {
    vi.stubEnv('COPPICE_ISA', instructionSet);
    const other = await gradientsWith({}).finally(() => vi.unstubAllEnvs());
    expect(relativeError(other.gradients, gradients)).toBeLessThan(1e-4);
  }
});

test("the sampler's logprobs spare work, and are not trusted when they are wrong", async () => {
  const learner = await warmLearner('llama');
  const sampled = await sampleEpisodes(learner, group);
  const episodes = sampled.map((episode) =>
    episode.taskId === '1' ? { ...episode, advantage: 0 } : episode,
  );
  const plain = await learner.gradients(unversioned(episodes), objectives.gspo());
  const quick = await learner.gradients(episodes, objectives.gspo());
  expect(relativeError(quick.gradients, plain.gradients)).toBeLessThan(1e-5);
  expect(quick.metrics).toEqual(plain.metrics);
  expect(quick.forwardTokens).toBe(distinctPrefixes(episodes.filter(({ advantage }) => advantage !== 0)));
  expect(plain.forwardTokens).toBe(quick.forwardTokens + distinctPrefixes(episodes));

  const warmer = (each: readonly Experience[]) =>
    learner.gradients(each, objectives.grpo(), { temperature: 0.9 });
  const [checked, expected] = [await warmer(episodes), await warmer(unversioned(episodes))];
  expect(checked.gradients).toEqual(expected.gradients);
  expect(checked.metrics.ratio).not.toBe(1);
});

test('masked tokens are context, and a masked tail is not computed', async () => {
  const learner = await warmLearner('qwen2');
  const [promptIds, completionIds] = [ids(5, 1), ids(30, 2)];
  const lossMask = completionIds.map((_, t) => Number(t >= 11 && t < 20));
  const masked = await learner.gradients([{ promptIds, completionIds, lossMask }], summed);
  const cut = {
    promptIds: [...promptIds, ...completionIds.slice(0, 11)],
    completionIds: completionIds.slice(11, 20),
  };
  expect(masked).toEqual(await learner.gradients([cut], summed));
});

const REQUIRED = [{}, { maxLength: 21 }, { minSuccesses: 1 }, { probeShare: 0.1 }];
/** These read what episodes do not hold. */
const EXTRA_INPUTS: Record<string, string> = {
  aepoArbitrary: 'exploratory',
  alignDistil: 'teacherLogits',
  distill: 'teacherLogits',
  epo: 'historicalEntropy',
  gtpoTrajectory: 'weights',
  kto: 'mismatchedScores',
  opaDpo: 'imagePairs',
  papo: 'maskedImageLogprobs',
  rexRag: 'probeLogprobs',
};

test('every preset has a gradient, or names the input that it lacks', async () => {
  const learner = await warmLearner('gpt2');
  const episodes = (await sampleEpisodes(learner, group)).map((each) => ({
    ...each,
    reward: each.sample % 2 ? 1 : 0.25,
  }));
  for (const [name, preset] of Object.entries(objectives as Record<string, (options: object) => Objective>)) {
    const attempts = await Promise.allSettled(REQUIRED.map(async (options) => preset(options)));
    const objective = attempts.find((attempt) => attempt.status === 'fulfilled')?.value as Objective;
    const working = learner.gradients(episodes, objective);
    if (name in EXTRA_INPUTS) await expect(working, name).rejects.toThrow(EXTRA_INPUTS[name]);
    else
      expect(
        Object.values((await working).gradients)[0].data.some((slope) => Math.abs(slope) > 0),
        name,
      ).toBe(true);
  }
});

test('an exact KL is to the weights that sampled, or to given logits', async () => {
  const learner = await warmLearner('llama');
  const episodes = await sampleEpisodes(learner, group);
  const mdpo = objectives.mdpo({ exact: true });
  expectClose([(await learner.step(episodes, mdpo)).metrics.kl ?? NaN], [0], 1e-7);
  expect((await learner.step(episodes, mdpo)).metrics.kl).toBeGreaterThan(1e-4);

  // To a uniform teacher it is ln(vocabulary) less the entropy.
  const [rows, cols] = [episodes[0].completionIds.length, learner.engine.model.vocabSize];
  const inputs = { teacherLogits: { data: new Float32Array(rows * cols), rows, cols } };
  const { metrics } = await learner.gradients(episodes.slice(0, 1), objectives.distill(), { inputs });
  expectClose([metrics.kl ?? NaN], [Math.log(cols) - (metrics.entropy ?? NaN)], 1e-5);
});

test('episodes that share a prefix keep their own teacher logits', async () => {
  const learner = await warmLearner('llama');
  const cols = learner.engine.model.vocabSize;
  const distilled = async (...tokens: number[]) => {
    const episodes = tokens.map((token) => ({ promptIds: [1, 2, 3], completionIds: [token] }));
    const data = new Float32Array(tokens.length * cols).map(
      (_, i) => 3 * Math.sin((i % cols) * tokens[Math.floor(i / cols)]),
    );
    const inputs = { teacherLogits: { data, rows: tokens.length, cols } };
    const { loss, gradients } = await learner.gradients(episodes, objectives.distill(), { inputs });
    return [loss, ...Object.values(gradients).flatMap((tensor) => [...tensor.data])];
  };
  const [first, second] = [await distilled(4), await distilled(5)];
  const mean = first.map((value, i) => (value + second[i]) / 2);
  expectClose(await distilled(4, 5), mean, 1e-4);
});
