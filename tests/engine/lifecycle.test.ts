import { execFile } from 'node:child_process';
import { getEventListeners } from 'node:events';
import { readdirSync, readFileSync } from 'node:fs';
import { promisify } from 'node:util';
import { describe, expect, test, vi } from 'vitest';
import { expectRefusal, fixture } from '../model/support.js';
import { open } from './support.js';

const endless = { prompt: [1, 2, 3], n: 4096, seed: 0, ignoreEos: true };
const started = (engine) => vi.waitUntil(() => engine.stats().steps > 2, { interval: 1, timeout: 30_000 });

test('an aborted call resolves with the tokens so far and frees its blocks', async () => {
  const engine = await open(fixture('llama'));
  const controller = new AbortController();
  const pending = engine.generate({ ...endless, signal: controller.signal });
  await started(engine);
  controller.abort();
  const samples = await pending;
  expect(samples.at(-1)).toMatchObject({ finishReason: 'abort', text: '' });
  expect(engine.stats()).toMatchObject({ runningSequences: 0, waitingSequences: 0, blocks: { held: 0 } });
  expect(getEventListeners(controller.signal, 'abort')).toHaveLength(0);

  const { tokens, logprobs } = samples[0];
  expect(tokens.length).toBeGreaterThan(2);
  const [again] = await engine.generate({ ...endless, n: 1, maxTokens: tokens.length });
  expect(again).toMatchObject({ tokens, logprobs });
});

test('a signal that is already aborted starts nothing', async () => {
  const engine = await open(fixture('llama'));
  const signal = AbortSignal.abort();
  const samples = await engine.generate({ ...endless, n: 2, signal });
  expect(samples.map(({ finishReason, tokens }) => [finishReason, tokens.length])).toEqual([
    ['abort', 0],
    ['abort', 0],
  ]);
  await expectRefusal(engine.score({ prompt: [1], completions: [[2]], signal }), 'ABORTED', 'score');
  expect(engine.stats().steps).toBe(0);
});

test('close aborts what is in flight, and later use is an error', async () => {
  const engine = await open(fixture('llama'));
  const running = engine.generate(endless);
  await started(engine);
  const tokenizing = engine.generate({ prompt: 'the sum' });
  await Promise.all([engine.close(), engine.close()]);
  expect((await running).at(-1).finishReason).toBe('abort');
  expect((await tokenizing)[0].finishReason).toBe('abort');
  await expectRefusal(engine.generate(endless), 'CLOSED', 'closed');
  await expectRefusal(engine.score({ prompt: [1], completions: [] }), 'CLOSED', 'closed');
  expect(() => engine.stats()).toThrow('closed');
});

test.skipIf(process.platform !== 'linux')('idle threads sleep', async () => {
  const before = new Set(readdirSync('/proc/self/task'));
  const engine = await open(fixture('llama'), { threads: 9 });
  await engine.generate({ ...endless, n: 200, maxTokens: 3 });
  const added = readdirSync('/proc/self/task').filter((id) => !before.has(id));
  expect(added.length).toBeGreaterThan(1);
  const isRunning = (id: string) => /State:\s+R/.test(readFileSync(`/proc/self/task/${id}/status`, 'utf8'));
  await vi.waitUntil(() => !added.some(isRunning), { timeout: 30_000 });
});

describe('a process ends cleanly', () => {
  const library = new URL('../../dist/index.js', import.meta.url).href;
  const preamble = `
    const { Engine, sample } = await import(${JSON.stringify(library)});
    const load = () => Engine.load(${JSON.stringify(fixture('llama'))}, { threads: 2 });
    const endless = ${JSON.stringify(endless)};
    const pause = () => new Promise((resolve) => setTimeout(resolve, 5));
    const started = async (engine) => { while (engine.stats().steps < 2) await pause(); };`;
  const inWorkers = (body: string) => `
    const { Worker } = await import('node:worker_threads');
    for (let round = 0; round < 3; round++) {
      const worker = new Worker(${JSON.stringify(`(async () => { ${preamble}
        const { parentPort } = await import('node:worker_threads'); ${body} })()`)}, { eval: true, execArgv: [] });
      await new Promise((resolve) => worker.once('message', resolve));
      await worker.terminate();
    }`;

  test.each([
    ['with an idle engine left open', 'await (await load()).generate({ prompt: [1], maxTokens: 2 });'],
    [
      'by exit in mid-step',
      `const engine = await load(); engine.generate(endless); await started(engine);
       console.log('done'); process.exit(0);`,
    ],
    [
      'with engines collected, but not the one at work',
      `for (let i = 0; i < 3; i++) await load();
       const pending = (await load()).generate({ ...endless, n: 64, maxTokens: 99 });
       for (let i = 0; i < 5; i++) { gc(); await pause(); }
       await pending; gc(); await pause();`,
    ],
    [
      'after workers are terminated in mid-request',
      inWorkers(`const engine = await load();
        const again = () => engine.generate({ prompt: [1], maxTokens: 1 }).then(again);
        for (let i = 0; i < 20; i++) again();
        await started(engine); engine.generate(endless); await pause(); parentPort.postMessage(0);`),
    ],
    [
      'after workers are terminated while loading',
      inWorkers('load(); await pause(); parentPort.postMessage(0);'),
    ],
    [
      'after workers are terminated inside a kernel',
      inWorkers(`const logits = { data: new Float32Array(8 * 50000), rows: 8, cols: 50000 };
        sample(logits); parentPort.postMessage(0);
        for (;;) { sample(logits); try { sample({ data: Float32Array.of(NaN), rows: 1, cols: 1 }); } catch {} }`),
    ],
  ])('%s', async (_, body) => {
    const script = `${preamble} ${body} console.log('done');`;
    const output = await promisify(execFile)(
      process.execPath,
      ['--expose-gc', '--input-type=module', '-e', script],
      {
        timeout: 50_000,
      },
    );
    expect(output).toEqual({ stdout: 'done\n', stderr: '' });
  });
});
