import { describe, expect, it } from 'vitest';
import type { Sample } from '../../bench/systems/coppice.js';
import { Verifier, verifyLengths } from '../../bench/verifier.js';

const EOS = 2;
const workload = { prompts: [[7], [8]], n: 1, newTokens: 3, ignoreEos: true, temperature: 1, topP: 1 };
const samples = (rows: number[][], logprob = -1): Sample[] =>
  rows.map((tokens) => ({ tokens, logprobs: tokens.map(() => logprob) }));

describe('the lengths of samples', () => {
  const check = (last: number[], ignoreEos: boolean) => () =>
    verifyLengths(samples([[5, 5, 5], last]), { ...workload, ignoreEos }, [EOS]);

  it('are whole where the EOS is ignored', () => {
    check([5, EOS, 5], true)();
    expect(check([5, EOS], true)).toThrow('sample 1 has 2 tokens, not 3');
    expect(() => verifyLengths(samples([[5, 5, 5]]), workload, [EOS])).toThrow('1 of 2 samples');
  });

  it('end at the first EOS or the limit otherwise', () => {
    check([5, EOS], false)();
    expect(check([5, 5], false)).toThrow('has 2 tokens, not 3');
    expect(check([5, EOS, 5], false)).toThrow('has 3 tokens, not 2');
    expect(check([5, 5, 5, EOS], false)).toThrow('has 4 tokens, not 3');
  });
});

describe('the verifier', () => {
  /** Has seen the default's samples. `rescored` lists each later call of a judge. */
  async function start(n = 1, first = samples([[1], [1]])) {
    const rescored: object[] = [];
    const verifier = new Verifier({ ...workload, n }, (options) => ({
      async verify(prompt, given, tolerance) {
        rescored.push({ options, prompt, count: given.length, tolerance });
        return 0;
      },
      async close() {},
    }));
    await verifier.verify({ tolerance: 0, options: {} }, first);
    return { verifier, rescored, ofDefault: rescored.splice(0) };
  }

  it("holds a system without tolerance to the default's bits, in every sample", async () => {
    const { verifier } = await start();
    await verifier.verify({ tolerance: 0 }, samples([[1], [1]]));
    const close = [...samples([[1]], -1.0000001), ...samples([[1]])];
    await expect(verifier.verify({ tolerance: 0 }, close)).rejects.toThrow("differ from the default's");
  });

  it('rescores a variant in its own precision and the exact one, once, and then wants the same samples', async () => {
    const { verifier, rescored } = await start();
    const variant = { tolerance: 0.5, options: { precision: 'int8' as const } };
    await verifier.verify(variant, samples([[3], [4]]));
    await verifier.verify(variant, samples([[3], [4]]));
    expect(rescored).toEqual([
      { options: variant.options, prompt: [8], count: 1, tolerance: 0 },
      { prompt: [8], count: 1, tolerance: 0.5 },
    ]);
    await expect(verifier.verify(variant, samples([[3], [5]]))).rejects.toThrow('those of its first run');
  });

  it("rescores a peer's samples whenever they are new", async () => {
    const { verifier, rescored } = await start();
    const peer = { tolerance: 0.1 };
    for (const token of [3, 3, 4]) await verifier.verify(peer, samples([[token], [token]]));
    expect(rescored).toHaveLength(2);
  });

  it.each([
    [64, 4],
    [400, 2],
    [1536, 1],
  ])('rescores samples of %i tokens %i at a time', async (length, count) => {
    const { ofDefault } = await start(8, samples(Array(16).fill(Array(length).fill(1))));
    expect(ofDefault).toEqual([{ prompt: [8], count, tolerance: 0 }]);
  });
});
