// An episode carries what is needed to train on it, and no other episode or earlier call changes that.
import { mkdirSync, readdirSync, readFileSync, rmSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { describe, expect, test } from 'vitest';
import {
  advantages,
  type Episode,
  type Experience,
  type Learner,
  type Objective,
  objectives,
  rollout,
  type Strategy,
  strategies,
} from '../../lib/index.js';
import { collect } from '../data/scratch.js';
import { expectClose } from '../expect.js';
import { expectRefusal, fixture, readJson, temporaryFolder } from '../model/support.js';
import { ids, openLearner, relativeError, sampleEpisodes, unversioned, warmLearner } from './support.js';

const group = strategies.group({ n: 4 });
const summed = objectives.reinforce({ aggregate: 'sum' });
/** 0 only if every logprob equals the old one. */
const withGap = {
  ...objectives.grpo(),
  metrics: { gap: ['abs', ['sub', 'logprobs', 'oldLogprobs']] },
} as Objective;

async function expectOnPolicy(learner: Learner, episodes: readonly Experience[]) {
  for (const batch of [episodes, unversioned(episodes)])
    expect((await learner.gradients(batch, withGap)).metrics).toMatchObject({ ratio: 1, gap: 0 });
}

async function logprobsOf(policy: Learner['reference'], episode: Experience, temperature: number) {
  const request = { prompt: episode.promptIds ?? [], completions: [episode.completionIds], temperature };
  return (await policy.score(request))[0].logprobs;
}

describe('temperature', () => {
  test('a later call at another changes nothing', async () => {
    const learner = await warmLearner('llama');
    const episodes = await sampleEpisodes(learner, group, 1);
    await learner.generate({ prompt: [5], maxTokens: 2, temperature: 0.6 });
    expect((await learner.step(episodes, objectives.grpo())).metrics).toMatchObject({
      ratio: 1,
      clipFraction: 0,
    });
  });

  test('a batch that mixes them gives the sum of its parts', async () => {
    const learner = await warmLearner('qwen3');
    const parts = [];
    for (const temperature of [0.6, 0, 1.7]) {
      const episodes = await sampleEpisodes(learner, group, temperature);
      parts.push({
        temperature,
        episodes: episodes.map((each) => ({ ...each, advantage: each.sample - 1 })),
      });
    }
    const mixed = parts[0].episodes.flatMap((_, i) => parts.map(({ episodes }) => episodes[i]));
    await expectOnPolicy(learner, mixed);

    const { gradients } = await learner.gradients(mixed, summed);
    const rest = structuredClone(gradients);
    for (const { temperature, episodes } of parts.slice(1)) {
      const bare = episodes.map((each) => ({ ...each, temperatures: null }));
      for (const [name, { data }] of Object.entries(
        (await learner.gradients(bare, summed, { temperature })).gradients,
      ))
        for (const [i, slope] of data.entries()) rest[name].data[i] -= slope;
    }
    expect(relativeError(rest, (await learner.gradients(parts[0].episodes, summed)).gradients)).toBeLessThan(
      1e-4,
    );
  });

  test('it may change within an episode, at a fork and at a demonstration', async () => {
    const learner = await warmLearner('gpt2');
    const adaptiveTemperature = { pivot: 1, min: 0.1, max: 3, strength: 0.5 };
    const strategy: Strategy = async ({ start, append, advance, fork }) => {
      const opened = await append(await append(start(), [7]), [8, 9], { train: true });
      const hot = await advance(opened, { tokens: 3, sampling: { temperature: 1.5, adaptiveTemperature } });
      const stem = await advance(hot, { tokens: 2, sampling: { temperature: 0 } });
      return Promise.all([advance(stem), advance(fork(stem, 4), { sampling: { temperature: 0.25 } })]);
    };
    const episodes = await sampleEpisodes(learner, strategy, 0.5);
    expect(episodes.slice(0, 2).map(({ temperatures }) => [...(temperatures ?? [])].slice(0, 9))).toEqual([
      [0, 0.5, 0.5, 1.5, 1.5, 1.5, 1, 1, 0.5],
      [0, 0.5, 0.5, 1.5, 0.25, 0.25, 0.25, 0.25, 0.25],
    ]);
    await expectOnPolicy(learner, structuredClone(episodes));
  });

  test('a completion carries its own, and an episode may name it', async () => {
    const learner = await warmLearner('qwen2');
    const sample = async (temperature: number) =>
      (await learner.generate({ prompt: ids(4, 1), maxTokens: 5, seed: 0, temperature }))[0];
    const [plain, named, whole] = [await sample(1), await sample(1.3), await sample(0.6)];
    const picked = ({ promptTokens, tokens, logprobs }: typeof plain) => ({
      ...{ promptIds: promptTokens, completionIds: tokens, logprobs, advantage: 1 },
    });
    const batch = [picked(plain), { ...picked(named), temperature: 1.3 }, { ...whole, advantage: -1 }];
    expect((await learner.step(batch, withGap)).metrics).toMatchObject({ ratio: 1, gap: 0 });
  });

  test('a rollout records what it asked of a policy that does not say', async () => {
    const learner = await warmLearner('gpt2');
    const generate: Learner['generate'] = async (request) =>
      (await learner.generate(request)).map(({ sampling: _, ...rest }) => rest as never);
    await expectOnPolicy(learner, await sampleEpisodes({ generate } as Learner, group, 0.7));
  });

  describe("of the learner's own samples, in episodes that name none", () => {
    const prompt = ids(4, 1);
    const drawn = async (learner: Learner, temperature: number, request = {}) => {
      const sampling = { prompt, maxTokens: 11, seed: 0, ignoreEos: true, temperature, ...request };
      const [{ tokens, logprobs }] = await learner.generate(sampling);
      return { promptIds: prompt, completionIds: [...tokens], logprobs: [...logprobs], advantage: 1 };
    };

    test('is that of each, whatever was sampled since', async () => {
      const learner = await warmLearner('qwen2');
      const [cool, plain] = [await drawn(learner, 0.7), await drawn(learner, 1, { seed: 1 })];
      const reply = [...cool.completionIds, 7, 8];
      const later = await drawn(learner, 1.4, { prompt: [...prompt, ...reply], maxTokens: 3 });
      await drawn(learner, 0.6);
      const cut = { completionIds: cool.completionIds.slice(0, 3), logprobs: cool.logprobs.slice(0, 3) };
      const turns = {
        completionIds: [...reply, ...later.completionIds],
        logprobs: [...cool.logprobs, 0, 0, ...later.logprobs],
        lossMask: [...cool.logprobs.map(() => 1), 0, 0, 1, 1, 1],
      };
      await expectOnPolicy(learner, [cool, plain, { ...cool, ...cut }, { ...cool, ...turns }]);
    });

    test('is found without logprobs, and is 1 for imitation', async () => {
      const learner = await warmLearner('llama');
      const bare = [{ ...(await drawn(learner, 0.7)), logprobs: null }];
      const lossAt = async (objective: Objective, temperature?: number) =>
        (await learner.gradients(bare, objective, { temperature })).loss;
      expect(await lossAt(summed)).toBe(await lossAt(summed, 0.7));
      expect(await lossAt(summed)).not.toBe(await lossAt(summed, 1));
      expect(await lossAt(objectives.sft())).toBe(await lossAt(objectives.sft(), 1));
    });

    test('is asked for where it could be either of two', async () => {
      const learner = await warmLearner('llama');
      const same = [await drawn(learner, 0.7, { topK: 1 }), await drawn(learner, 1, { topK: 1 })];
      await expectOnPolicy(learner, same);
      const bare = [same[0], { ...same[1], logprobs: null }];
      await expectRefusal(
        learner.step(bare, summed),
        'INVALID_ARGUMENT',
        'episodes[1] may have been sampled',
      );
      const other = { ...same[0], logprobs: same[0].logprobs.map(() => -1) };
      await expectRefusal(
        learner.step([other], summed),
        'INVALID_ARGUMENT',
        'episodes[0] may have been sampled',
      );
    });
  });
});

test('a save over another that is cut short leaves one of the two whole', async () => {
  const learner = await warmLearner('gpt2');
  const folder = temporaryFolder();
  const stepsIn = async () => (await openLearner(fixture('gpt2'), { adapter: folder })).steps;
  await learner.save(folder);
  const names = readdirSync(folder);
  // A folder in a file's place fails the save at that file.
  for (const [name, steps] of [
    ['adapter_model.safetensors', 1],
    ['adapter_config.json', 3],
    ['adapter_model.safetensors', 3],
  ] as const) {
    await learner.step([{ promptIds: ids(3, 1), completionIds: ids(5, 2) }], objectives.sft());
    const path = join(folder, name);
    const bytes = readFileSync(path);
    rmSync(path);
    mkdirSync(path);
    await expect(learner.save(folder)).rejects.toThrow(name);
    rmSync(path, { recursive: true });
    writeFileSync(path, bytes);
    expect(await stepsIn()).toBe(steps);
  }
  await learner.save(folder);
  expect([await stepsIn(), readdirSync(folder)]).toEqual([4, names]);
});

describe('what one episode lacks', () => {
  test.for(['current', 'reference'] as const)(
    'its logprobs alone come from the %s policy',
    async (oldPolicy) => {
      const learner = await warmLearner('llama');
      const episodes = await sampleEpisodes(learner, group);
      await learner.step(episodes, objectives.grpo(), { learningRate: 0.01 });
      const filled = await logprobsOf(oldPolicy === 'current' ? learner : learner.engine, episodes[5], 0.8);
      const changed = (logprobs: Float32Array | null) => episodes.with(5, { ...episodes[5], logprobs });
      expect(
        await learner.gradients(changed(null), withGap, oldPolicy === 'current' ? {} : { oldPolicy }),
      ).toEqual({
        ...(await learner.gradients(changed(filled), withGap)),
        forwardTokens: expect.any(Number),
      });
    },
  );

  test.for(['logprobs', 'samplingLogprobs', 'entropy', 'versions', 'advantage'] as const)(
    'without %s, a fresh batch trains as it would with them',
    async (field) => {
      const learner = await warmLearner('llama');
      const sampled = await sampleEpisodes(learner, group);
      const episodes = sampled.with(2, { ...sampled[2], samplingLogprobs: sampled[2].logprobs });
      const lacking = episodes.with(2, { ...episodes[2], [field]: null });
      for (const objective of [
        objectives.tis(),
        objectives.offPolicyMask({ offPolicyThreshold: 1 }),
        objectives.chord(),
      ]) {
        const [actual, expected] = [
          await learner.gradients(lacking, objective),
          await learner.gradients(episodes, objective),
        ];
        expect([actual.episodes, actual.loss, actual.metrics]).toEqual([12, expected.loss, expected.metrics]);
        expect(relativeError(actual.gradients, expected.gradients)).toBeLessThan(1e-5);
      }
    },
  );
});

test('one reward does not drop listed pairs, and episodes that could not be scored form none', async () => {
  const learner = await warmLearner('llama');
  const listed = [0, 1, 2, 3].map((i) => ({ promptIds: ids(3, i >> 1), completionIds: ids(5, i) }));
  const mixed = listed.map((each, i) => (i < 2 ? { ...each, reward: i } : each));
  await expectRefusal(learner.step(mixed, objectives.dpo()), 'INVALID_ARGUMENT', 'episodes[2] has no reward');
  const [{ episodes }] = await collect(
    rollout({
      ...{ policy: learner, tasks: [{ prompt: [5] }], env: { reward: () => null } },
      ...{ strategy: group, sampling: { maxTokens: 3, seed: 0 } },
    }),
  );
  expect((await learner.step(episodes, objectives.dpo())).skipped).toMatch('no episode');
});

describe("the old policy's distribution", () => {
  const mdpo = objectives.mdpo({ exact: true, aggregate: 'sum' });

  test.for([mdpo, objectives.rover({ aggregate: 'sum' })])(
    'under $name is that of each episode',
    async (objective) => {
      const learner = await warmLearner('llama', { learningRate: 0.01 });
      const twin = await warmLearner('llama', { learningRate: 0.01 });
      const first = await sampleEpisodes(learner, group);
      await learner.step(first, objective);
      await twin.step(first, objective);
      const second = await sampleEpisodes(learner, group);
      const loss = async (episodes: Experience[], of = learner) =>
        (await of.gradients(episodes, objective)).loss;
      const apart = [await loss(first, twin), await loss(second, twin)];
      expect(await loss(unversioned(first))).toBe(apart[0]);
      expectClose([await loss([...second, ...first])], [apart[0] + apart[1]], 1e-4);
    },
  );

  test('that of an unknown sampler is refused, unless a stand-in is named', async () => {
    const learner = await warmLearner('llama');
    const foreign = await sampleEpisodes(await warmLearner('llama', { seed: 2 }), group);
    await expectRefusal(learner.step(foreign, mdpo), 'INVALID_ARGUMENT', 'oldPolicy');
    expectClose([(await learner.step(foreign, mdpo, { oldPolicy: 'current' })).metrics.kl ?? NaN], [0], 1e-7);
  });
});

describe('the reference policy', () => {
  const pair = [1, 2].map((salt) => ({ promptIds: ids(3, 1), completionIds: ids(6, salt) }));
  const dpo = objectives.dpo();

  test('is the adapter that training started from, also after a save', async () => {
    const [first, adapter, later] = [await warmLearner('llama'), temporaryFolder(), temporaryFolder()];
    await first.save(adapter, { optimizer: false });
    const learner = await openLearner(fixture('llama'), { adapter, learningRate: 0.01 });
    for (const estimator of ['k3', 'exact'] as const) {
      const objective = objectives.sft({ kl: { estimator, coefficient: 1 } });
      expectClose([(await learner.gradients(pair, objective)).metrics.kl ?? NaN], [0], 1e-7);
    }
    expectClose([(await learner.step(pair, dpo)).loss], [Math.LN2], 1e-7);
    expect(await logprobsOf(learner.reference, pair[0], 1)).toEqual(await logprobsOf(first, pair[0], 1));

    const margins = [];
    for (const episode of pair) {
      const [own, start] = [await logprobsOf(learner, episode, 1), await logprobsOf(first, episode, 1)];
      margins.push(own.reduce((sum, value, t) => sum + value - start[t], 0));
    }
    await learner.save(later);
    const resumed = await openLearner(fixture('llama'), { adapter: later, learningRate: 0.01 });
    const result = await resumed.step(pair, dpo);
    expectClose([result.loss], [Math.log1p(Math.exp(-0.1 * (margins[0] - margins[1])))], 1e-5);
    expect(result).toEqual(await learner.step(pair, dpo));

    const anew = await openLearner(first.engine, { adapter: later, resume: false, name: 'anew' });
    expectClose([(await anew.step(pair, dpo)).loss], [Math.LN2], 1e-7);
    await anew.close();
    expect(first.engine.adapters).toEqual(['learner']);
  });

  test.for([1, 2])('of format version %i is the one that it was saved with', async (version) => {
    const adapter = fixture(`../learner-v${version}`);
    const learner = await openLearner(fixture('gpt2'), { adapter });
    const episode = { promptIds: ids(4, 1), completionIds: ids(7, 2) };
    const expected =
      version === 1
        ? await logprobsOf(learner.engine, episode, 1)
        : readJson(fixture('../learner-v1'), 'expected.json').before;
    expectClose(await logprobsOf(learner.reference, episode, 1), expected, 1e-4);
    expect(learner.steps).toBe(version === 1 ? 2 : 1);
  });
});

describe('advantages', () => {
  async function rolledOut(learner: Learner, options: object): Promise<Episode[]> {
    const tasks = [0, 1].map((salt) => ({ prompt: ids(3, salt) }));
    const sampling = { maxTokens: 6, seed: 0, ignoreEos: true };
    const groups = await collect(rollout({ policy: learner, tasks, strategy: group, sampling, ...options }));
    return groups
      .flatMap(({ episodes }) => episodes)
      .sort((a, b) => a.taskId.localeCompare(b.taskId) || a.sample - b.sample);
  }
  const reward = ({ tokens }: { tokens: Int32Array }) => (tokens[5] % 5) / 4;
  const rewarded = (episodes: Episode[]) =>
    episodes.map((each) => ({ ...each, reward: reward({ tokens: each.completionIds }) }));

  test.for([
    { advantage: 'grpo' },
    { advantage: 'rloo' },
    { advantage: 'ngrpo', advantageOptions: { virtualReward: 3 } },
    { advantage: 'segmentPo', strategy: strategies.segmentPo({ widths: [2, 2], segmentTokens: 2 }) },
  ] as const)('changed rewards train as a rollout with them would, under $advantage', async (options) => {
    const learner = await warmLearner('llama');
    const { strategy = group, ...estimator } = options as { strategy?: Strategy };
    const expected = await learner.gradients(
      await rolledOut(learner, { ...options, env: { reward } }),
      summed,
    );
    expect(Object.values(expected.gradients)[0].data.some((slope) => Math.abs(slope) > 0)).toBe(true);

    const flat = await rolledOut(learner, { ...options, env: { reward: () => 0 } });
    expect(await learner.gradients(rewarded(flat), summed)).toEqual(expected);
    for (const each of flat) each.reward = reward({ tokens: each.completionIds });
    expect(await learner.gradients(flat, summed)).toEqual(expected);
    const unscored = rewarded(await rolledOut(learner, { strategy }));
    expect(await learner.gradients(unscored, summed, estimator)).toEqual(expected);
  });

  test('rewards alone get GRPO by prompt, and advantages of your own stand', async () => {
    const learner = await warmLearner('llama');
    const episodes = rewarded(await rolledOut(learner, { env: { reward: () => 0 } }));
    const bare = episodes.map(({ promptIds, completionIds, reward }) => ({
      promptIds,
      completionIds,
      reward,
    }));
    const input = {
      rewards: Float64Array.from(bare, (each) => each.reward),
      groups: Int32Array.of(0, 0, 0, 0, 1, 1, 1, 1),
    };
    const lossOf = async (batch: Experience[], options = {}) =>
      (await learner.gradients(batch, summed, options)).loss;
    const given = (batch: Experience[], values: ArrayLike<number>) =>
      batch.map((each, i) => ({ ...each, advantage: values[i] }));

    expect(await lossOf(bare)).toBe(await lossOf(given(bare, advantages.grpo(input))));
    const own = [0, 2, 0, 0, 0, 0, -1, 0];
    expect(await lossOf(given(episodes, own))).toBe(await lossOf(given(bare, own)));
    expect(await lossOf(given(bare, own), { advantage: 'rloo' })).toBe(
      await lossOf(given(bare, advantages.rloo(input))),
    );
    await expectRefusal(learner.step([bare[0], bare[4]], summed), 'INVALID_ARGUMENT', 'needs an advantage');
  });

  test('part of a group whose rewards have changed is refused, unless an estimator is named', async () => {
    const learner = await warmLearner('llama');
    const episodes = await rolledOut(learner, { env: { reward } });
    const changed = episodes.map((each, i) => ({ ...each, reward: i * i }));
    await expectRefusal(learner.step(changed.slice(0, 7), summed), 'INVALID_ARGUMENT', 'only 3 of its 4');
    const counts = [
      await learner.gradients(episodes.slice(0, 7), summed),
      await learner.gradients(changed.slice(0, 7), summed, { advantage: 'grpo' }),
      await learner.gradients(changed.with(7, { ...changed[7], error: 'left out' }), summed),
    ];
    expect(counts.map((result) => result.episodes)).toEqual([7, 7, 7]);
  });

  test('zeros that would hide a difference of rewards skip the step', async () => {
    const learner = await warmLearner('llama');
    const flat = await rolledOut(learner, { env: { reward: () => 0 } });
    const changed = flat.map((each, i) => ({ ...each, reward: i }));
    const copied = changed.map(({ estimate: _, ...rest }) => rest);
    const skipped = async (batch: Experience[], options = {}) =>
      (await learner.step(batch, summed, options)).skipped;
    expect(await skipped(copied)).toMatch("a group's rewards differ");
    expect(await skipped([changed[1], changed[5]], { advantage: 'grpo' })).toMatch(
      'no episode has another of its group',
    );
    expect(learner.steps).toBe(1);
    expect([await skipped(flat), await skipped(copied, { advantage: 'grpo' })]).toEqual([null, null]);
  });

  test.for([
    [{ advantage: 'best' }, summed, '`advantage`: expected'],
    [{ advantage: 'gae' }, summed, 'needs a critic'],
    [{ advantageOptions: { epsilom: 1 } }, summed, 'epsilom'],
    [{ advantage: 'grpo' }, objectives.sft(), 'reads no advantages'],
    [{ advantage: 'apoAsymmetric' }, objectives.apoAsymmetric(), 'twice'],
  ] as const)('%j is refused', async ([options, objective, text]) => {
    const learner = await warmLearner('gpt2');
    const episodes = [0, 1].map((reward) => ({ promptIds: [5], completionIds: [6 + reward], reward }));
    await expectRefusal(learner.step(episodes, objective, options as object), 'INVALID_ARGUMENT', text);
  });
});

test("Prefix-RFT's strategy and objective pick a demonstration's tokens once", async () => {
  const learner = await warmLearner('qwen3');
  const gradientsOf = async (trained: number, fraction: number) => {
    const groups = rollout({
      policy: learner,
      tasks: [{ prompt: ids(3, 1), solution: 'The quick brown fox jumps over the lazy dog, twice a day.' }],
      strategy: strategies.prefixRft({ n: 1, low: 0.9, trained }),
      sampling: { maxTokens: 21, seed: 0 },
    });
    const [{ episodes }] = await collect(groups);
    const objective = objectives.prefixRft({ fraction, aggregate: 'sum' });
    return learner.gradients([{ ...episodes[0], advantage: 1 }], objective);
  };
  // At a ratio of 1 the loss counts the tokens that are trained on: 4 of the 20 given, and the 1 sampled.
  const losses = [await gradientsOf(0.2, 0.2), await gradientsOf(0.2, 1), await gradientsOf(1, 0.2)];
  expect(losses.map(({ loss }) => loss)).toEqual([-5, -5, -5]);
});

test('a detached array is refused, unless its episode is left out', async () => {
  const learner = await openLearner(fixture('llama'));
  const detached = new Int32Array(3);
  structuredClone(detached, { transfer: [detached.buffer] });
  const episode = { promptIds: ids(3, 1), completionIds: ids(4, 2) };
  await expect(
    learner.step([episode], objectives.sft(), { inputs: { groups: detached } }),
  ).rejects.toMatchObject({ code: 'INVALID_ARGUMENT', message: expect.stringContaining('inputs.groups') });
  const failed = { ...episode, promptIds: detached, error: 'timed out' };
  expect((await learner.step([episode, failed], objectives.sft())).episodes).toBe(1);
});
