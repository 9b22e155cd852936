import { readdirSync, renameSync, rmSync, statSync, truncateSync } from 'node:fs';
import { join } from 'node:path';
import { describe, expect, test, vi } from 'vitest';
import { engineParts } from '../../lib/engine/engine.js';
import { type Engine, rollout } from '../../lib/index.js';
import { readUpdate } from '../../lib/model/update.js';
import { collect } from '../data/scratch.js';
import {
  copyOf,
  editTensors,
  expectRefusal,
  FAMILIES,
  fixture,
  patchJson,
  readTensors,
  type Tensors,
} from '../model/support.js';
import { open } from './support.js';

const request = {
  prompt: Array.from({ length: 200 }, (_, i) => (i * 7) % 250),
  n: 2,
  maxTokens: 9,
  seed: 1,
  ignoreEos: true,
};
const long = { ...request, maxTokens: 40, n: 16 };
const bits = async (engine: Engine) => (await engine.generate(request)).map(({ versions, ...rest }) => rest);
const fresh = async (folder: string) => bits(await open(folder));
const filesOf = (folder: string) => readdirSync(folder).filter((name) => name.endsWith('.safetensors'));

/** A fixture with the last bits of the chosen tensors changed. */
function trained(family: string, isChosen: (name: string) => boolean = () => true): string {
  const folder = copyOf(family);
  const nudge = (tensors: Tensors) => {
    for (const [name, { dtype, data }] of Object.entries(tensors)) {
      const [width, byte] = dtype === 'F32' ? [4, 2] : [2, 0];
      if (isChosen(name)) for (let i = byte; i < data.length; i += width) data[i] ^= i % 29;
    }
  };
  for (const file of filesOf(folder)) editTensors(folder, nudge, file);
  return folder;
}

function tensorsOf(folder: string) {
  const entries = filesOf(folder).flatMap((file) => Object.entries(readTensors(join(folder, file))));
  return Object.fromEntries(
    entries.map(([name, { dtype, shape, data }]) => {
      const { buffer } = new Uint8Array(data);
      return [
        name,
        {
          shape,
          dtype: dtype.toLowerCase() as 'f32',
          data: dtype === 'F32' ? new Float32Array(buffer) : new Uint16Array(buffer),
        },
      ];
    }),
  );
}

/** Makes calls in a pause, and lets them sample three tokens. They are held there, however slow this thread is. */
async function heldInFlight<T>(engine: Engine, call: () => Promise<T>): Promise<{ running: Promise<T> }> {
  await engine.pause();
  const running = call();
  await vi.waitUntil(() => engine.stats().waitingSequences > 0, { interval: 1, timeout: 60_000 });
  await engineParts(engine).dispatcher.submit({ kind: 'step', steps: 3 });
  return { running };
}

describe.each(FAMILIES)('%s equals a fresh engine after an update', (family) => {
  test('from a folder, from tensors, and from one tensor at a time in any order', async () => {
    const [folder, engine] = [trained(family), await open(fixture(family))];
    const [before, expected] = [await bits(engine), await fresh(folder)];
    expect(expected).not.toEqual(before);

    expect(await engine.updateWeights(folder)).toBe(1);
    const { cachedTokens } = engine.stats();
    await engine.generate({ ...request, n: 1 });
    expect(engine.stats().cachedTokens).toBe(cachedTokens);
    expect(await bits(engine)).toEqual(expected);

    const tensors = tensorsOf(fixture(family));
    const updating = engine.updateWeights(tensors);
    for (const { data } of Object.values(tensors)) data.fill(0); // the call owns its inputs
    expect([await updating, await bits(engine)]).toEqual([2, before]);

    async function* buckets() {
      for (const [name, { shape, ...tensor }] of Object.entries(tensorsOf(folder)).reverse())
        yield new Map([[name, tensor]]);
    }
    await engine.updateWeights(buckets());
    expect([engine.version, await bits(engine)]).toEqual([3, expected]);
    const [[sample], [score]] = [
      await engine.generate(request),
      await engine.score({ prompt: [1], completions: [[2]] }),
    ];
    expect([new Set(sample.versions), score.version]).toEqual([new Set([3]), 3]);
  });

  test('of some tensors, with a tied head following its embedding', async () => {
    const isChosen = (name: string) =>
      /wte|embed_tokens|1\.self_attn\.k_proj|0\.ln_1|0\.input_layernorm/.test(name);
    const folder = trained(family, isChosen);
    const some = Object.fromEntries(Object.entries(tensorsOf(folder)).filter(([name]) => isChosen(name)));
    const engine = await open(fixture(family));
    await expectRefusal(engine.updateWeights(some), 'INVALID_MODEL', 'is missing');
    await engine.updateWeights(some, { partial: true });
    expect(await bits(engine)).toEqual(await fresh(folder));
  });
});

test('float32 keeps its precision in a bf16 engine, unless it is to be rounded', async () => {
  const family = FAMILIES.find((each) =>
    Object.values(tensorsOf(fixture(each))).every(({ dtype }) => dtype === ('bf16' as string)),
  ) as string;
  const [folder, engine] = [copyOf(family), await open(fixture(family))];
  const before = await bits(engine);
  const widen = (tensors: Tensors) => {
    for (const tensor of Object.values(tensors)) {
      // In matrices, less than half a step of bf16 to either side.
      const offset = (i: number) =>
        tensor.shape.length === 2 && tensor.data.readUInt16LE(2 * i) % 2 ** 15 > 0
          ? ((i * 977) % 65_534) - 32_766
          : 0;
      const words = Uint32Array.from(
        { length: tensor.data.length / 2 },
        (_, i) => (tensor.data.readUInt16LE(2 * i) << 16) + offset(i),
      );
      Object.assign(tensor, { dtype: 'F32', data: Buffer.from(words.buffer) });
    }
  };
  for (const file of filesOf(folder)) editTensors(folder, widen, file);

  await engine.updateWeights(folder);
  expect(await bits(engine)).toEqual(await fresh(folder));
  expect(await bits(engine)).not.toEqual(before);
  await engine.updateWeights(folder, { dtype: 'bf16' });
  expect(await bits(engine)).toEqual(before);
});

describe('calls in flight', () => {
  test('continue on the new weights, and each token has the logprob of its version', async () => {
    const [folder, engine] = [trained('qwen3'), await open(fixture('qwen3'))];
    const { running } = await heldInFlight(engine, () => engine.generate(long));
    await engine.updateWeights(folder);
    await engine.resume();
    const judges = [await open(fixture('qwen3')), await open(folder)];
    for (const { tokens, logprobs, versions } of (await running).slice(0, 3)) {
      expect([...versions]).toEqual(Array.from(versions, (_, t) => Number(t >= 3)));
      const scores = await Promise.all(
        judges.map((judge) => judge.score({ prompt: long.prompt, completions: [tokens] })),
      );
      expect(logprobs).toEqual(logprobs.map((_, t) => scores[versions[t]][0].logprobs[t]));
    }
    expect(engine.stats().blocks.held).toBe(0);
  });

  test.each([
    ['wait', 'length'],
    ['abort', 'abort'],
  ] as const)(
    'with %s end on the old weights, and queued ones start on the new',
    async (inFlight, ending) => {
      const [folder, engine] = [trained('qwen3'), await open(fixture('qwen3'))];
      const { running } = await heldInFlight(engine, () => engine.generate(long));
      const queued = bits(engine);
      await engine.updateWeights(folder, { inFlight });
      expect(
        (await running).map(({ finishReason, versions }) => [finishReason, Math.max(...versions)]),
      ).toEqual(Array(16).fill([ending, 0]));
      expect(engine.stats()).toMatchObject({ runningSequences: 0, waitingSequences: 2 });
      await engine.resume();
      expect(await queued).toEqual(await fresh(folder));
    },
  );

  test('that an update aborted go on from a rollout, across the versions', async () => {
    const engine = await open(fixture('qwen3'));
    const options = { policy: engine, sampling: { maxTokens: 40, seed: 0, ignoreEos: true } };
    const { running: first } = await heldInFlight(engine, () =>
      collect(rollout({ ...options, tasks: [{ prompt: 'a' }] })),
    );
    await engine.updateWeights(trained('qwen3'), { inFlight: 'abort' });
    const resume = await first;
    await engine.resume();
    const [{ episodes }] = await collect(rollout({ ...options, tasks: [], resume }));
    expect([...(episodes[0].versions ?? [])]).toEqual(Array.from({ length: 40 }, (_, t) => Number(t >= 3)));
  });

  test('can be aborted or closed in a pause', async () => {
    const engine = await open(fixture('qwen3'));
    const { running } = await heldInFlight(engine, () => engine.generate(long));
    const controller = new AbortController();
    const queued = engine.generate({ ...request, signal: controller.signal });
    await vi.waitUntil(() => engine.stats().waitingSequences === 2);
    controller.abort();
    expect(await queued).toMatchObject(Array(2).fill({ finishReason: 'abort' }));
    await engine.close();
    expect(await running).toMatchObject(Array(16).fill({ finishReason: 'abort' }));
  });
});

test('calls, pauses and updates keep the order in which they were made', async () => {
  const [folder, engine] = [trained('qwen3'), await open(fixture('qwen3'))];
  const earlier = engine.generate({ prompt: 'text to tokenize', maxTokens: 4, ignoreEos: true });
  await engine.pause({ inFlight: 'wait' });
  expect((await earlier)[0].tokens).toHaveLength(4);
  await engine.resume();
  expect(
    await Promise.all([engine.updateWeights(tensorsOf(fixture('qwen3'))), engine.updateWeights(folder)]),
  ).toEqual([1, 2]);
});

test('rounding a partial update leaves the other tensors as they are', async () => {
  const family = FAMILIES.find(
    (each) => Object.values(tensorsOf(fixture(each)))[0].dtype === 'f32',
  ) as string;
  const engine = await open(fixture(family));
  const before = await bits(engine);
  const vector = Object.entries(tensorsOf(fixture(family))).filter(([name]) =>
    /(ln_f|model\.norm)\.weight/.test(name),
  );
  await engine.updateWeights(new Map(vector), { partial: true, dtype: 'bf16' });
  expect(await bits(engine)).toEqual(before);
});

test('a file that is replaced while it is read is refused', async () => {
  const [folder, next] = [trained('qwen3'), copyOf('qwen3')];
  const update = await readUpdate(folder);
  await update.checkUnchanged?.();
  renameSync(join(next, 'model.safetensors'), join(folder, 'model.safetensors'));
  await expect(update.checkUnchanged?.()).rejects.toThrow(/changed while it was being read/);
});

test('truncated, mismatched and abandoned updates under load leave the old version serving', async () => {
  const engine = await open(fixture('qwen3'));
  const expected = await bits(engine);
  let isOver = false;
  const load = (async () => {
    while (!isOver) expect(await bits(engine)).toEqual(expected);
  })();

  const [cut, other, gone] = [trained('qwen3'), trained('qwen3'), trained('qwen3')];
  truncateSync(join(cut, 'model.safetensors'), statSync(join(cut, 'model.safetensors')).size - 1);
  patchJson(join(other, 'config.json'), { rms_norm_eps: 0.1 });
  const tensors = tensorsOf(gone);
  rmSync(join(gone, 'model.safetensors'));
  const norm = 'model.norm.weight';
  await expectRefusal(engine.updateWeights(cut), 'INVALID_MODEL', 'truncated: tensor');
  await expectRefusal(engine.updateWeights(other), 'INVALID_MODEL', 'normEpsilon');
  await expectRefusal(
    engine.updateWeights(copyOf('qwen3', { attention_bias: true })),
    'INVALID_MODEL',
    'other biases',
  );
  await expectRefusal(engine.updateWeights(gone), 'INVALID_MODEL', 'no model.safetensors');
  const detached = new Float32Array(4);
  structuredClone(detached, { transfer: [detached.buffer] });
  await expectRefusal(engine.updateWeights({ [norm]: detached }), 'INVALID_ARGUMENT', `${norm}.data`);
  const sparse = { data: new Float32Array(4), shape: new Array(2 ** 32 - 1) };
  await expectRefusal(engine.updateWeights({ [norm]: sparse }), 'INVALID_ARGUMENT', `${norm}.shape`);
  await expectRefusal(engine.updateWeights(fixture('llama')), 'INVALID_MODEL', 'another model');
  await expectRefusal(
    engine.updateWeights({ ...tensors, [norm]: new Float32Array(3) }),
    'INVALID_MODEL',
    norm,
  );
  await expectRefusal(
    engine.updateWeights({ extra: new Float32Array(3) }, { partial: true }),
    'INVALID_MODEL',
    'extra has no place',
  );
  await expectRefusal(
    engine.updateWeights([tensors, { [norm]: tensors[norm] }]),
    'INVALID_MODEL',
    'comes twice',
  );
  await expectRefusal(
    engine.updateWeights(tensors, { inflight: 'wait' } as never),
    'INVALID_ARGUMENT',
    'inflight',
  );

  async function* half(then: () => Promise<never>) {
    yield { [norm]: tensors[norm] };
    await then();
  }
  await expect(engine.updateWeights(half(() => Promise.reject(new Error('lost'))))).rejects.toThrow('lost');
  const controller = new AbortController();
  const stalled = engine.updateWeights(
    half(() => new Promise(() => controller.abort())),
    { signal: controller.signal },
  );
  await expectRefusal(stalled, 'ABORTED', 'old weights');
  await expectRefusal(engine.updateWeights(tensors, { signal: controller.signal }), 'ABORTED', 'old weights');

  isOver = true;
  await load;
  expect([engine.version, await bits(engine)]).toEqual([0, expected]);
});

describe('a later turn that holds its prefix while it waits', () => {
  const turn = { ...request, n: 1 };

  /** It waits behind a call of one block. */
  async function waitingTurn(signal?: AbortSignal) {
    const engine = await open(fixture('qwen3'), { maxSequences: 1, speculation: false });
    const [{ tokens }] = await engine.generate(turn);
    const later = { ...turn, prompt: [...turn.prompt, ...tokens, 1] };
    const ahead = await heldInFlight(engine, () => engine.generate({ ...turn, prompt: [1] }));
    const { running } = await heldInFlight(engine, () => engine.generate({ ...later, signal }));
    expect(engine.stats()).toMatchObject({ waitingSequences: 1, blocks: { held: 14 } });
    const finish = async () => (await Promise.all([running, ahead.running, engine.resume()]))[0][0];
    return { engine, later, running, finish };
  }

  test('reads none of it after an update', async () => {
    const [folder, { engine, later, finish }] = [trained('qwen3'), await waitingTurn()];
    await engine.updateWeights(folder);
    const [{ tokens, logprobs }] = await (await open(folder)).generate(later);
    expect(await finish()).toMatchObject({ tokens, logprobs });
  });

  test('gives it up to clearCache', async () => {
    const { engine, later, finish } = await waitingTurn();
    await engine.clearCache();
    expect(engine.stats().blocks).toMatchObject({ held: 1, idle: 0 });
    expect([await finish()]).toEqual(await (await open(fixture('qwen3'))).generate(later));
  });

  test('gives it up when it is aborted', async () => {
    const stop = new AbortController();
    const { engine, running, finish } = await waitingTurn(stop.signal);
    stop.abort();
    expect(await running).toMatchObject([{ finishReason: 'abort' }]);
    expect(engine.stats()).toMatchObject({ waitingSequences: 0, blocks: { held: 1 } });
    await finish();
  });
});
