import { execFileSync } from 'node:child_process';
import { createServer } from 'node:http';
import type { AddressInfo } from 'node:net';
import { expect, onTestFinished, test } from 'vitest';
import { sandboxes } from '../../../lib/envs/sandbox/open.js';
import type { Program } from '../../../lib/envs/sandbox/sandbox.js';
import { scratchFile } from '../../data/scratch.js';
import { MIB } from './support.js';

const sandbox = await sandboxes({ memoryBytes: 32 * MIB, outputBytes: 1000 })('javascript');
const run = (code: string, more: Partial<Program> = {}, ms = 20_000) => sandbox.run({ code, ...more }, ms);

test.each([
  'for (;;);',
  'for (;;) try { for (;;); } catch {}',
  '/(a+)+b/.test("a".repeat(99))',
  'Array.prototype.indexOf.call({ length: 2 ** 53 - 1 }, 1)',
  'for (;;) await 0',
  '(function again() { setTimeout(again) })()',
])('stops %s', async (code) => {
  expect((await run(code, {}, 50)).status).toBe('time-limit');
});

test.each([
  ['const all = []; for (let i = 0; i < 64; i++) all.push(new Uint8Array(2 ** 20))', /out of memory/],
  ['let list; for (let i = 0; i < 1e7; i++) list = { list }', /out of memory/],
  ['(function down() { down() })()', /stack/],
  ['JSON.parse("[".repeat(1e6))', /stack/],
  ['\nnull.x', /^TypeError: .* \(line 2\)\n$/],
  ['async function main() { null.x }; main()', /^TypeError/],
  ['let = = 1', /^SyntaxError/],
  ['await new Promise(() => {})', /never ended/],
])('%s fails, and the next program runs', async (code, message) => {
  expect(await run(code)).toMatchObject({ status: 'failed', stderr: expect.stringMatching(message) });
  expect(await run('console.log(typeof all)')).toMatchObject({ status: 'ok', stdout: 'undefined\n' });
});

test('a program leaves nothing to the next', async () => {
  const code = `console.log(typeof left, [].left, Symbol.keyFor(Symbol.for('a')), Math.random());
    left = Array.prototype.left = 1; setTimeout(() => console.log('late')); process.exit(0)`;
  const [first, second] = [await run(code), await run(code)];
  expect(first.stdout).toMatch(/^undefined undefined a [\d.]+\n$/);
  expect(second.stdout).toBe(first.stdout);
});

test('stops a flood of output', async () => {
  expect(await run('for (;;) console.log("x")')).toMatchObject({
    status: 'output-limit',
    stdout: 'x\n'.repeat(500),
  });
});

test('a NUL does not hide what follows it', async () => {
  expect((await run('console.log("a\\0b")')).stdout).toBe('a\ufffdb\n');
});

test('has no host files, environment or network', async () => {
  const secret = scratchFile('secret', 'hidden');
  const server = createServer((_, response) => response.end('hidden'));
  await new Promise<void>((resolve) => server.listen(0, '127.0.0.1', resolve));
  onTestFinished(() => void server.close());
  const url = `http://127.0.0.1:${(server.address() as AddressInfo).port}`;
  for (const code of [
    `require('fs').readFileSync(${JSON.stringify(secret)})`,
    `await import(${JSON.stringify(secret)})`,
    `await fetch('${url}')`,
    `require('http').get('${url}')`,
    'process.env.PATH.length',
  ]) {
    expect(await run(code)).toMatchObject({
      status: 'failed',
      stderr: expect.not.stringContaining('hidden'),
    });
  }
});

test('draws the same random numbers each time', async () => {
  const code = 'console.log(Math.random(), Math.random())';
  const { stdout } = await run(code);
  expect(new Set(stdout.trim().split(' ')).size).toBe(2);
  expect((await run(code)).stdout).toBe(stdout);
});

test.each([
  `console.log('é', 1n, -0, [1, 'b', [null]], { a: { 'b-c': undefined } }, new Map([[1, new Set([2])]]), [])`,
  `console.log(require('fs').readFileSync(0, 'utf8').split('\\n'))`,
  `require('readline').createInterface({ input: process.stdin }).on('line', console.log).on('close', () => console.log('.'))`,
  `(async () => { for await (const l of require('node:readline').createInterface({ input: process.stdin })) console.log(l) })()`,
  `let all = ''; process.stdin.on('data', (d) => all += d); process.stdin.on('end', () => process.stdout.write(all))`,
  'setTimeout(console.log, 9, 3); setTimeout(console.log, 0, 2); Promise.resolve(1).then(console.log)',
  'try { console.log(1); process.exit(0) } finally { console.log(2) }',
  `console.log('%d%% of %s is %i, %j', '50', 'seven', 3.5, [1], 'more'); console.log('%d %d', 1); console.log('%d')`,
  'const depth = (n) => n && 1 + depth(n - 1); console.log(depth(1000))',
  `const assert = require('assert');
   const values = [1, '1', NaN, 0, -0, null, [], {}, [1], ['1'], { 0: 1 }, [[1, 2]], [[2, 1]], new Set([1]), new Map([[1, 2]]), new Map([[1, 3]])];
   for (const name of ['deepEqual', 'deepStrictEqual', 'equal']) console.log(values.flatMap((a) => values.map((b) => {
     try { assert[name](a, b); return 1 } catch { return 0 }
   })).join(''))`,
])('prints what Node prints for %s', async (code) => {
  const stdin = '1 2\n3\n';
  const stdout = execFileSync(process.execPath, ['-e', code], { input: stdin, env: {} }).toString();
  expect(await run(code, { stdin })).toMatchObject({ status: 'ok', stdout });
});
