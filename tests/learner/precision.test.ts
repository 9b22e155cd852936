import { join } from 'node:path';
import { expect, test } from 'vitest';
import { Learner, objectives } from '../../lib/index.js';
import { ALL_NUMERICS, open } from '../engine/support.js';
import { expectRefusal, FAMILIES, fixture, temporaryFolder } from '../model/support.js';
import { ids, openLearner, relativeError, warmLearner } from './support.js';

const episodes = [1, 2, 3].map((salt) => ({ promptIds: ids(19, 1), completionIds: ids(61, salt) }));
const MAX_ERROR = { exact: 0, f32: 0, f16: 0.005, bf16: 0.03, int8: 0.25 };

// A wrong rotation or scale gives an error of about 1.
test.for(FAMILIES)(
  "%s: at every precision and KV type, gradients are near the exact model's",
  async (family) => {
    const adapter = temporaryFolder();
    const exact = await warmLearner(family);
    await exact.save(adapter, { optimizer: false });
    const gradientsOf = async (learner: Learner) =>
      (await learner.gradients(episodes, objectives.sft())).gradients;
    const expected = await gradientsOf(exact);
    for (const numerics of ALL_NUMERICS.slice(1)) {
      const learner = await openLearner(fixture(family), { adapter, ...numerics });
      expect(learner).toMatchObject(numerics);
      const error = relativeError(await gradientsOf(learner), expected);
      expect(error, JSON.stringify(numerics)).toBeLessThan(
        MAX_ERROR[numerics.precision] + MAX_ERROR[numerics.kvDtype],
      );
      expect(error).toBeGreaterThan(0);
    }
  },
);

test("a learner has its engine's precision and KV type, and so has its reference", async () => {
  const engine = await open(fixture('llama'), { precision: 'int8' });
  await expectRefusal(Learner.load(engine, { kvDtype: 'f32' }), 'INVALID_ARGUMENT', 'kvDtype');
  const learner = await openLearner(engine);
  expect(learner).toMatchObject({ precision: 'int8', kvDtype: 'f16' });
  const objective = {
    ...objectives.sft(),
    metrics: { gap: ['abs', ['sub', 'logprobs', 'refLogprobs']] },
  } as const;
  expect((await learner.step(episodes, objective)).metrics.gap).toBe(0);
  expect((await learner.step(episodes, objective)).metrics.gap).toBeGreaterThan(0);
});

test('a saved learner goes on exactly at its own precision and KV type, and at no other', async () => {
  const numerics = { precision: 'int8', kvDtype: 'bf16' } as const;
  const unbroken = await warmLearner('qwen3', numerics);
  const adapter = join(temporaryFolder(), 'saved');
  await unbroken.save(adapter);
  const resumed = await openLearner(fixture('qwen3'), { adapter, learningRate: 1e-3, ...numerics });
  for (const _step of [1, 2])
    expect(await resumed.step(episodes, objectives.sft())).toEqual(
      await unbroken.step(episodes, objectives.sft()),
    );

  const refuses = (options: object, text: string) =>
    expectRefusal(Learner.load(fixture('qwen3'), { adapter, ...options }), 'INVALID_MODEL', text);
  await refuses({ kvDtype: 'bf16' }, '`precision` was int8, now exact');
  await refuses({ precision: 'int8' }, '`kvDtype` was bf16, now f16');
  expect((await openLearner(fixture('qwen3'), { adapter, resume: false })).steps).toBe(0);
  await (await warmLearner('qwen3')).save(adapter);
  await refuses(numerics, '`precision` was exact, now int8; `kvDtype` was f32, now bf16');
});
