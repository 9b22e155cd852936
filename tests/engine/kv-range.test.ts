// A key or value that float16 cannot hold is never silent.

import { expect, test } from 'vitest';
import { type Flags, job, rowsOf, tryRollout } from '../cli/coppice.js';
import { copyOf, editTensors, expectRefusal } from '../model/support.js';
import { seeded } from '../random.js';
import { open } from './support.js';

const WIDTH = 30;
const POSITION = 20;
const tokens = seeded(2).ids(POSITION + 3, 280);
const upTo = (length: number) => ({ prompt: tokens.slice(0, 1), completions: [tokens.slice(1, length)] });

/**
 * One number among the first layer's keys or values is about 80,000 at POSITION. Elsewhere it stays in range,
 * since only there does one channel hold the whole of the normalized input.
 */
function outgrowing(column: number): string {
  const folder = copyOf('gpt2');
  editTensors(folder, (tensors) => {
    const set = (suffix: string, index: number, value: number) =>
      tensors[Object.keys(tensors).find((key) => key.endsWith(suffix))].data.writeFloatLE(value, 4 * index);
    set('wpe.weight', WIDTH * POSITION, 1000);
    set('h.0.ln_1.weight', 0, 1);
    set('h.0.ln_1.bias', 0, 0);
    set('h.0.attn.c_attn.weight', column, 15_000);
  });
  return folder;
}

test.for([
  ['exact', 'key', WIDTH],
  ['exact', 'value', 2 * WIDTH],
  ['bf16', 'key', WIDTH],
  ['int8', 'key', WIDTH],
  ['int8', 'value', 2 * WIDTH],
] as const)('at precision %s, a %s fails only the requests that see it', async ([precision, , column]) => {
  const folder = outgrowing(column);
  const engine = await open(folder, { precision, kvDtype: 'f16' });
  const remedy = '`kvDtype: bf16`';
  const [[before]] = await Promise.all([
    engine.score(upTo(POSITION + 1)),
    expectRefusal(engine.score(upTo(POSITION + 2)), 'NON_FINITE', `after ${POSITION + 1} tokens`),
    expectRefusal(engine.generate({ prompt: tokens, maxTokens: 1 }), 'NON_FINITE', remedy),
  ]);
  expect(before.logprobs.every(Number.isFinite)).toBe(true);
  await engine.clearCache(); // The blocks are used again, with the NaN still in them.
  expect(await engine.score(upTo(POSITION + 1))).toEqual([before]);

  const [wider] = await (await open(folder, { precision, kvDtype: 'bf16' })).score(upTo(POSITION + 3));
  expect(wider.logprobs.every(Number.isFinite)).toBe(true);
});

test("a job's rows name the option of the model that overflowed", async () => {
  const folder = outgrowing(WIDTH);
  const errorsOf = async (flags: Flags) => {
    const all = job({ limit: 1, n: 1, 'no-chat': true, ...flags });
    await tryRollout(all);
    return (await rowsOf(all.out)).map(({ error }) => error).join();
  };
  const policy = { model: folder, 'kv-dtype': 'f16', 'max-tokens': 2 * POSITION };
  expect(await errorsOf(policy)).toContain('--kv-dtype bf16 has the range');
  const template = `${'Is it so? '.repeat(3)}{{completion}}`;
  const options = JSON.stringify({ model: folder, kvDtype: 'f16', template });
  const judged = await errorsOf({ env: 'judge', 'env-options': options });
  expect(judged).toContain("the judge's option kvDtype: bf16");
});
