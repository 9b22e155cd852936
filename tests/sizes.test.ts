// Every public function that takes typed arrays, with each of them detached, and with sizes that are far too large.
import { afterAll, expect, test } from 'vitest';
import * as coppice from '../lib/index.js';

const { advantages, objectives, VectorEnv } = coppice;
const floats = (...values: number[]) => Float32Array.from(values);
const ints = (...values: number[]) => Int32Array.from(values);
const flags = (...values: number[]) => Uint8Array.from(values);
const grpo = objectives.grpo();

/** Valid arguments, by name, and the call. */
type Entry = [name: string, inputs: Record<string, unknown>, call: (inputs: never) => unknown];
const entry = <T extends Record<string, unknown>>(
  name: string,
  inputs: T,
  call: (inputs: T) => unknown,
): Entry => [name, inputs, call];

const data = floats(1, 2, 3, 4);
const square = (data: Float32Array) => ({ data, rows: 2, cols: 2 });
const packed = { offsets: ints(0, 1, 2), mask: flags(1, 1) };
const batch = { ...packed, oldLogprobs: floats(-1, -1), sequenceAdvantages: floats(1, -1) };
const logprobs = floats(-1, -2);
const tokens = ints(0, 1);

const envs = await VectorEnv.create('CartPole-v1', { count: 2, seed: 0 });
await envs.reset();
afterAll(() => envs.close());

const CALLS: Entry[] = [
  entry('sample', { data, temperature: floats(1, 1), tokens }, ({ data, temperature, tokens }) =>
    coppice.sample(square(data), { temperature, out: { tokens: tokens.length === 2 ? ints(0, 0) : tokens } }),
  ),
  entry(
    'sampleGaussian',
    { data, logStds: floats(0, 0), rngStream: ints(0, 1) },
    ({ data, logStds, rngStream }) => coppice.sampleGaussian(square(data), logStds, { rngStream }),
  ),
  entry('tokenLogprobs', { data, tokens }, ({ data, tokens }) => coppice.tokenLogprobs(square(data), tokens)),
  entry('fitAdaptiveTemperature', { entropy: data, mask: flags(1, 1, 1, 1) }, ({ entropy, mask }) =>
    coppice.fitAdaptiveTemperature(entropy, { mask }),
  ),
  entry('policyLoss', { ...batch, logprobs, weights: floats(1, 1) }, (batch) =>
    coppice.policyLoss(batch, grpo),
  ),
  entry('preferenceLoss', { ...packed, logprobs, refLogprobs: logprobs, pairs: ints(0, 1) }, (batch) =>
    coppice.preferenceLoss(batch, objectives.dpo()),
  ),
  entry('lossTotals', { ...packed, groups: ints(0, 0) }, (batch) =>
    coppice.lossTotals(batch, objectives.ppo({ aggregate: 'group-mean' })),
  ),
  entry('valueLoss', { ...packed, values: logprobs, returns: logprobs }, (batch) => coppice.valueLoss(batch)),
  entry('logitsLoss', { ...batch, data, tokens }, ({ data, tokens, ...batch }) =>
    coppice.logitsLoss(square(data), tokens, batch, grpo),
  ),
  entry('headLoss', { ...batch, data, weight: data, tokens }, ({ data, weight, tokens, ...batch }) =>
    coppice.headLoss(square(data), square(weight), tokens, batch, grpo),
  ),
  entry(
    'offPolicyValue',
    { logprobs, behaviorLogprobs: logprobs, rewards: logprobs, groups: tokens },
    (log) => coppice.offPolicyValue(log),
  ),
  entry(
    'offPolicyValue, packed',
    { ...packed, logprobs, behaviorLogprobs: logprobs, rewards: logprobs },
    (log) => coppice.offPolicyValue(log),
  ),
  entry('VectorEnv.step', { tokens }, ({ tokens }) => envs.step(tokens)),
  entry('VectorEnv.reset', { mask: packed.mask }, (options) => envs.reset(options)),
  entry('VectorEnv.setStates', { states: new Float64Array(8) }, ({ states }) => envs.setStates(states)),
  entry('VectorEnv.send', { actions: tokens, ids: tokens }, ({ actions, ids }) => {
    envs.send(actions, ids);
    return envs.recv();
  }),
  ...estimators(),
];

/** Each estimator and block, with the inputs that it asks for. */
function estimators(): Entry[] {
  const { blocks, ...methods } = advantages;
  const { shape, select, tracker, finish, ...others } = blocks;
  const special: Record<string, unknown> = {
    ...packed,
    ...Object.fromEntries(
      ['groups', 'answers', 'sets', 'states', 'actions', 'trees', 'tokens', 'classes'].map((name) => [
        name,
        ints(0, 0),
      ]),
    ),
    ...Object.fromEntries(['planning', 'external', 'paraphrased'].map((name) => [name, flags(0, 1)])),
    rewards: floats(0, 1),
    parents: ints(-1, 0),
    parts: { a: floats(0, 1) },
    tracker: tracker(),
  };
  const options: Record<string, object> = {
    brpo: { priors: [1] },
    tq: { random: 0, expert: 1 },
    byLength: { curve: () => 1 },
    where: { test: () => true },
  };
  return Object.entries({ ...methods, ...shape, ...select, ...others }).map(([name, method]): Entry => {
    const call = (inputs: object) =>
      (method as (inputs: object, options?: object) => unknown)(inputs, options[name]);
    const inputs: Record<string, unknown> = name === 'aLol' ? { groups: special.groups } : {};
    for (;;) {
      try {
        call(inputs);
        return [`advantages: ${name}`, inputs, call];
      } catch (error) {
        const [missing] = (error as Error).message.split(':');
        if (missing in inputs) throw error;
        inputs[missing] = special[missing] ?? floats(1, 1);
      }
    }
  });
}

type TypedArray = Float32Array;
const arraysOf = (inputs: object) =>
  Object.entries(inputs).filter(([, value]) => ArrayBuffer.isView(value)) as [string, TypedArray][];

function detached(array: TypedArray): TypedArray {
  const copy = array.slice();
  structuredClone(copy, { transfer: [copy.buffer] });
  return copy;
}

/** Untouched, so they take no memory. */
const LARGE = new ArrayBuffer(2 ** 30);
const large = (like: TypedArray) => new (like.constructor as Float32ArrayConstructor)(LARGE, 0, 2 ** 26);

async function expectRefusal(what: string, call: () => unknown): Promise<void> {
  const before = process.memoryUsage().arrayBuffers;
  const peakKiB = process.resourceUsage().maxRSS; // which counts the addon's memory too
  const outcome = await (async () => call())().catch((error) => error);
  expect(outcome, what).toMatchObject({ name: 'CoppiceError' });
  expect(process.memoryUsage().arrayBuffers - before, what).toBeLessThan(2 ** 25);
  expect(process.resourceUsage().maxRSS - peakKiB, what).toBeLessThan(2 ** 20);
}

test.each(CALLS)('%s', async (_, inputs, call) => {
  const changed = (changes: object) => () => call({ ...inputs, ...changes } as never);
  await changed({})();
  const arrays = arraysOf(inputs);
  for (const [name, array] of arrays) {
    await expectRefusal(`${name} detached`, changed({ [name]: detached(array) }));
    await expectRefusal(`${name} as a sparse array`, changed({ [name]: new Array(2 ** 32 - 1) }));
    // An input that is alone has no wrong length, and any number of pairs may be listed.
    const isFree = (arrays.length === 1 && !_.startsWith('Vector')) || name === 'pairs' || name === 'offsets';
    if (!isFree) await expectRefusal(`${name} too long`, changed({ [name]: large(array) }));
  }
  if (arrays.length > 0) {
    await expectRefusal(
      'all detached',
      changed(Object.fromEntries(arrays.map(([name, array]) => [name, detached(array)]))),
    );
  }
  if ('parts' in inputs) {
    await expectRefusal('a part detached', changed({ parts: { a: detached(data) } }));
    await expectRefusal('a part too long', changed({ parts: { a: large(data), b: data } }));
  }
  if (!('offsets' in inputs)) return;
  const isChecked = !/toTokens|lossTotals/.test(_); // these have no array of tokens to compare with
  for (const end of isChecked ? [2 ** 31 - 1, 2 ** 28] : [2 ** 31 - 1]) {
    await expectRefusal(`offsets to ${end}`, changed({ offsets: ints(0, 1, end), mask: undefined }));
  }
  await expectRefusal('too many sequences', changed({ offsets: new Int32Array(LARGE) }));
});

test('sizes that are given as numbers', async () => {
  const box = (shape: number[], low?: number[]) => ({ type: 'box' as const, shape, low });
  const cyclic: unknown[] = ['abs'];
  cyclic.push(cyclic);
  const calls: (() => unknown)[] = [
    () => coppice.sample({ data, rows: 2 ** 31 - 1, cols: 2 ** 30 }),
    () => coppice.sample(square(data), { topLogprobs: 2 ** 31 - 1 }),
    () => coppice.policyLoss({ offsets: ints(0, 2 ** 28) }, grpo),
    () => coppice.sample(square(data), { threads: 2 ** 31 - 1 }),
    () => coppice.policyLoss({ ...batch, logprobs }, { terms: [{ offset: cyclic as never }] }),
    () => advantages.blocks.finish(detached(data)),
    () => VectorEnv.create('CartPole-v1', { count: 2 ** 31 - 1 }),
    () => VectorEnv.create('examples/cartpole.ts', { count: 2 ** 24 }),
    () => envs.recv(2 ** 31 - 1),
    () =>
      coppice.defineVectorEnvironment({
        observationSpace: box([2], new Array(2 ** 32 - 1)),
        actionSpace: box([1]),
        reset() {},
        step: () => ({ reward: 0 }),
      }),
  ];
  for (const call of calls) await expectRefusal(String(call), call);
});

test('a misspelt input or an output on top of another is refused', async () => {
  await expectRefusal('lossTotals', () =>
    coppice.lossTotals({ offsets: packed.offsets, masks: packed.mask }, grpo),
  );
  await expectRefusal('sample', () => coppice.sample(square(data), { out: { logprobs, entropy: logprobs } }));
});
