import { execFileSync } from 'node:child_process';
import { threadId } from 'node:worker_threads';
import { describe, expect, test } from 'vitest';
import type { Environment, Reward } from '../../lib/envs/define.js';
import type { RewardOptions } from '../../lib/envs/runtime/runner.js';
import { scratchFile } from '../data/scratch.js';
import { bundledScript } from '../script.js';
import { openScorer } from './support.js';

const input = (text: string, answer?: unknown) => ({
  task: { bonus: 2 },
  answer,
  text,
  tokens: Int32Array.of(4, 5, 6),
  finishReason: 'stop' as const,
});

async function open(env: string | Environment<unknown>, options?: RewardOptions) {
  const scorer = await openScorer(env, options);
  return (text: string, answer?: unknown) => scorer.score(input(text, answer));
}

const failed = (error: RegExp) => ({ reward: null, rewardParts: null, error: expect.stringMatching(error) });

/** Misbehaves as its text says. */
const unruly = (settings = '') =>
  scratchFile(
    'unruly.mjs',
    `export default { ${settings} async reward({ text }) {
      if (text === 'throw') throw new RangeError('out of range');
      if (text === 'loop') for (;;);
      if (text === 'hang') await new Promise(() => {});
      if (text === 'exit') process.exit(3);
      if (text === 'crash') await new Promise(() => setTimeout(() => { throw new Error('stray'); }));
      if (text === 'hoard') for (const all = []; ; ) all.push(new Array(1e5).fill(1));
      return Number(text);
    } };`,
  );

describe('what a reward returns', () => {
  const verdictOf = async (result: unknown) =>
    (await open({ reward: () => result as Reward, weights: { style: 0.25 } }))('');

  test.each([
    [0, 0, null],
    [true, 1, null],
    [null, null, null],
    [
      { correct: true, style: 2, skipped: null, constructor: 1 },
      2.5,
      { correct: 1, style: 2, skipped: null, constructor: 1 },
    ],
    [{ correct: null }, null, { correct: null }],
  ])('%j is a reward of %j', async (result, reward, rewardParts) => {
    expect(await verdictOf(result)).toEqual({ reward, rewardParts, error: null });
  });

  test.each([[NaN], [Infinity], [1e39], [undefined], ['1'], [[1]], [{ a: NaN }], [{ a: 3e38, b: 3e38 }]])(
    '%o is an error',
    async (result) => {
      expect(await verdictOf(result)).toEqual(failed(/expected a finite number/));
    },
  );
});

describe("a user's module", () => {
  const body = '({ reward: ({ task, tokens }) => task.bonus + tokens.length })';

  test.each([
    [
      'env.ts',
      `import { defineEnvironment } from 'coppice'; enum E { A } await E.A; export default defineEnvironment<{}>${body};`,
    ],
    ['env.mjs', `import { defineEnvironment } from 'coppice'; export default defineEnvironment${body};`],
    ['env.mjs', `export const reward = ${body}.reward;`],
    ['env.js', `export default ${body};`],
    ['env.cjs', `module.exports = require('coppice').defineEnvironment${body};`],
  ])('loads from %s, far from any node_modules', async (name, source) => {
    expect(await (await open(scratchFile(name, source)))('')).toMatchObject({ reward: 5 });
  });

  test.each([
    ['throw new Error("no key")', /no key/],
    ['process.exit(1)', /exited/],
    ['export default () => 1', /an object with a reward, rewardGroup or step function/],
    ['export default { reset() {} }', /a reward, rewardGroup or step function/],
    ['export default { step() {}, release() {} }', /mainThread: expected true/],
    ['export default { reward() {}, setUp() { throw new Error("no sandbox"); } }', /no sandbox/],
    ['export default { reward() {}, timeout: 5 }', /unknown option 'timeout'/],
    ['export default { reward() {}, weights: { a: "1" } }', /weights.a/],
  ])('is refused if it says: %s', async (source, message) => {
    await expect(openScorer(scratchFile('env.mjs', source))).rejects.toMatchObject({
      code: 'INVALID_ENVIRONMENT',
      message: expect.stringMatching(message),
    });
  });

  test('is refused if it does not parse or exist', async () => {
    await expect(openScorer(scratchFile('env.ts', 'export default {'))).rejects.toMatchObject({
      code: 'INVALID_ENVIRONMENT',
      message: expect.stringMatching(/cannot load .*env.ts/),
    });
    await expect(openScorer('maths')).rejects.toThrow(/expected one of .*math.* or the path/);
    await expect(openScorer('./none.ts')).rejects.toThrow(/cannot load .\/none.ts: ENOENT/);
  });

  test.each([true, false])('runs where mainThread: %s says', async (mainThread) => {
    const source = `import { threadId } from 'node:worker_threads';
      export default { mainThread: ${mainThread}, reward: () => threadId === ${threadId} };`;
    expect(await (await open(scratchFile('env.mjs', source)))('')).toMatchObject({
      reward: Number(mainThread),
    });
  });
});

describe('in workers', () => {
  test('endless loops are ended, and the calls queued behind them complete', async () => {
    const score = await open(unruly('timeoutMs: 250,'), { workers: 2 });
    const normal = Array.from({ length: 10 }, (_, i) => i);
    const verdicts = await Promise.all(
      ['loop', 'loop', 'hang', ...normal].map((text) => score(String(text))),
    );
    expect(verdicts.slice(0, 3)).toEqual(Array(3).fill(failed(/timed out after 250 ms.*`rewardTimeout`/)));
    expect(verdicts.slice(3).map(({ reward }) => reward)).toEqual(normal);
  });

  test('loading the module does not count against the deadline', async () => {
    const source = `await new Promise((resolve) => setTimeout(resolve, 300)); export default { reward: () => 1 };`;
    const score = await open(scratchFile('slow.mjs', source), { workers: 2, timeoutMs: 250 });
    expect(await Promise.all([score(''), score('')])).toMatchObject([{ reward: 1 }, { reward: 1 }]);
  });

  test('a throw, a NaN or a dead worker costs one call', async () => {
    const score = await open(unruly(), { workers: 1, heapBytes: 2 ** 26 });
    const texts = ['throw', 'NaN', 'exit', '1', 'crash', 'hoard', '2'];
    expect(await Promise.all(texts.map((text) => score(text)))).toMatchObject([
      failed(/threw RangeError: out of range/),
      failed(/got NaN/),
      failed(/exited with code: 3/),
      { reward: 1 },
      failed(/stray/),
      failed(/out of memory \(`rewardMemory`\)/),
      { reward: 2 },
    ]);
  });

  test('math tells a wrong answer from one that it cannot check', async () => {
    const score = await open('math');
    expect(await score('7.41%', '7.41%')).toMatchObject({ reward: 1, error: null });
    expect(await score('7.42%', '7.41%')).toMatchObject({ reward: 0, error: null });
    expect(await score('7.41%', 'Add 2 and 3')).toEqual(failed(/answer: expected a number/));
  });

  test('an idle pool lets the process end, and what a reward logs stays off stdout', () => {
    const env = scratchFile(
      'env.mjs',
      `setInterval(() => {}, 1000); export default { reward() { console.log('noise'); return 7; } };`,
    );
    const script = `
      import { findEnvironments } from './envs/runtime/find.js';
      import { openEnvironments } from './envs/runtime/open.js';
      const scorer = await openEnvironments(await findEnvironments(${JSON.stringify(env)}));
      console.log(JSON.stringify((await scorer.score({})).reward));`;
    const options = { encoding: 'utf8', stdio: 'pipe', timeout: 30_000 } as const;
    expect(execFileSync(process.execPath, [bundledScript(script)], options)).toBe('7\n');
  });
});

describe('on the main thread', () => {
  test('a loop is interrupted and a hang is abandoned', async () => {
    const score = await open(unruly('mainThread: true,'), { timeoutMs: 100 });
    const verdicts = await Promise.all(['loop', 'hang', '3'].map((text) => score(text)));
    expect(verdicts).toMatchObject([failed(/timed out/), failed(/timed out/), { reward: 3 }]);
  });

  test('the signal aborts at the deadline', async () => {
    let seen: AbortSignal | undefined;
    const reward: Environment<unknown>['reward'] = ({ signal }) => {
      seen = signal;
      return new Promise(() => {});
    };
    await (await open({ reward, timeoutMs: 20 }))('');
    expect(seen?.aborted).toBe(true);
  });
});

test.each([
  [undefined, 1, null],
  [1, 2, null],
  [5, 3, 1],
])(
  'with retries: %s, a reward that fails twice is called %i times',
  async (retries, expectedCalls, reward) => {
    let calls = 0;
    const score = await open({ retries, reward: () => (++calls < 3 ? NaN : 1) });
    expect([(await score('')).reward, calls]).toEqual([reward, expectedCalls]);
  },
);
