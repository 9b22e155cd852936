import { existsSync, readFileSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { describe, expect, onTestFinished, test, vi } from 'vitest';
import { benchDocument } from '../../lib/bench/report/sections.js';
import { runBench } from '../../lib/bench/run.js';
import { addBenchCommand } from '../../lib/cli/bench.js';
import { renderPage } from '../../lib/report/render/page.js';
import { renderText } from '../../lib/report/render/text.js';
import { argumentsOf, type Flags, ROOT, start } from '../cli/coppice.js';
import { scratchFile, scratchFolder } from '../data/scratch.js';
import { MARKUP, texts, useChromium, visit } from '../report/browser.js';
import { inProcess } from '../report/in-process.js';
import { bench, SHAPE, TINY } from './support.js';

const FIXTURE = join(ROOT, 'tests/fixtures/bench-v1.json');
/** What the fixture was made with. */
const QUICK = { shape: SHAPE, isa: 'portable', threads: 1, rounds: 3, 'sample-time': 0.001, rotate: '32K' };
const MATMUL = { rows: 7, filter: 'matmul', dtypes: 'f32' };
const coppice = (flags: Flags) => start('bench', { ...QUICK, ...flags }).exit;

const printed = async (flags: Flags) =>
  (await inProcess(addBenchCommand, argumentsOf({ ...QUICK, ...flags }))).stdout;

function editedFixture(edit: (report) => void): string {
  const report = JSON.parse(readFileSync(FIXTURE, 'utf8'));
  edit(report);
  return scratchFile('baseline.json', JSON.stringify(report));
}

/** No real run is within a factor of a million of it. */
const baselineTaking = (seconds: number) =>
  editedFixture(({ results }) => results.map((result) => result.rounds.fill(seconds)));

test('--list shows the cases that --filter picks, with their targets', async () => {
  const stdout = await printed({
    list: true,
    filter: '^matmul.*int8|gae',
    rows: 3,
    matmul: '5x9',
    threads: '2,1',
  });
  expect(stdout).toBe('matmul/3x5x9/int8     portable×1 portable×2\nadvantages/gae/65536  portable×1\n');
});

test('a regression is exit 1 and is named, with the results still saved', async () => {
  const save = join(scratchFolder(), 'new/results.json');
  const { code, stdout, stderr } = await coppice({
    ...MATMUL,
    baseline: baselineTaking(1e-15),
    'max-regression': '250%',
    save,
  });
  expect(code).toBe(1);
  expect(stdout).toContain('with a limit of 250%: 1 regressed');
  expect(stdout).toContain('Not compared (only in the baseline): matmul/7x70x74/int8 on portable×1');
  expect(stderr).toContain('error: regressed: matmul/7x70x74/f32 on portable×1');
  const again = await bench({
    filter: ['matmul/7.*f32'],
    isa: ['portable'],
    threads: [1],
    rounds: 3,
    baseline: save,
  });
  expect(again.comparison.changes).toHaveLength(1);
});

test.for([
  ['passes', [2, 1], 'unchanged'],
  ['lasts', [2, 2], 'regressed'],
] as const)('a slowdown that %s is measured twice', async ([, factors, verdict]) => {
  const options = { ...TINY, filter: ['gae'], shrink: 256, rounds: 3 };
  const kernel = scratchFile(
    'slow.ts',
    `import example from ${JSON.stringify(join(ROOT, 'examples/kernel.ts'))};
     export default { gae(input) { const run = example.gae(input); return () => (globalThis.spend(), run()); } };`,
  );
  onTestFinished(() => void vi.unstubAllGlobals());
  const timed = (seconds: readonly number[], baseline?: string) => {
    let [time, group] = [0, -1];
    vi.stubGlobal('spend', () => (time += 100 * seconds[group]));
    return runBench({ ...options, kernel, baseline }, { now: () => ++time * 1000, onGroup: () => group++ });
  };
  const { comparison } = await timed(factors, scratchFile('old.json', JSON.stringify(await timed([1]))));
  expect(comparison.changes.map((change) => change.verdict)).toEqual(['unchanged', verdict]);
});

test('--json prints one object, with the fields of format 1', async () => {
  const stdout = await printed({
    ...MATMUL,
    baseline: baselineTaking(1e6),
    'max-regression': 0.25,
    json: true,
  });
  const [{ comparison, ...report }, stored] = [stdout, readFileSync(FIXTURE, 'utf8')].map((text) =>
    JSON.parse(text),
  );
  const fieldsOf = (each) =>
    [each, each.machine, each.build, each.results[0], each.ceilings[0]].map(Object.keys);
  expect([process.exitCode, comparison.maxRegression, report.formatVersion]).toEqual([undefined, 0.25, 1]);
  const ofFormat1 = fieldsOf(report).map((fields) => fields.filter((field) => field !== 'bf16Ops'));
  expect(ofFormat1).toEqual(fieldsOf(stored));
});

test('the example runs beside ours where it takes the inputs', async () => {
  const { results, skipped } = await bench({ kernel: join(ROOT, 'examples/kernel.ts'), shrink: 256 });
  expect(results.map((result) => `${result.case} ${result.contender}`)).toEqual([
    ...['tokenLogprobs/5x307/f32 coppice', 'tokenLogprobs/5x307/f32 kernel.ts'],
    ...['advantages/gae/1024 coppice', 'advantages/gae/1024 kernel.ts'],
  ]);
  expect(skipped).toEqual([{ case: 'tokenLogprobs/5x307/bf16', reason: 'kernel.ts declines it' }]);
});

test('a wrong kernel is exit 1 with its first difference, and no figure', async () => {
  const kernel = scratchFile(
    'mine.mjs',
    'export default { matmul: () => () => ({ output: new Float32Array(7 * 74) }) };',
  );
  const save = join(scratchFolder(), 'results.json');
  const { code, stdout, stderr } = await coppice({ ...MATMUL, kernel, save });
  expect([code, stdout, existsSync(save)]).toEqual([1, '', false]);
  expect(stderr).toMatch(
    /mine.mjs: matmul\/7x70x74\/f32 on portable×1: output\[0, 0\]: expected -?\d.*, got 0\n/,
  );
});

test('says when its figures may mislead', async () => {
  const report = await bench({ filter: ['matmul/7.*f32'], threads: [3] });
  const warnings = (cores: number, cacheBytes: number, median: number) => {
    Object.assign(report.machine, { cores, cacheBytes });
    report.results[0].share.median = median;
    return renderText(benchDocument(report)).match(
      /3 threads had only 2 cores|fit in the last-level|above the ceiling/g,
    );
  };
  expect(warnings(3, 2 ** 14, 1.05)).toBeNull();
  expect(warnings(2, 2 ** 15, 1.5)).toHaveLength(3);
});

describe('refuses', () => {
  test('a baseline that has only what the kernel declines', async () => {
    const options = { filter: ['tokenLogprobs/'], rounds: 3 };
    const baseline = scratchFile('old.json', JSON.stringify(await bench({ ...options, dtypes: ['bf16'] })));
    await expect(bench({ ...options, baseline, kernel: join(ROOT, 'examples/kernel.ts') })).rejects.toThrow(
      'only cases that kernel.ts declines',
    );
  });

  test.for([
    ['--max-regression 10', 'a percentage such as 10%'],
    ['--max-regression -1%', 'a percentage such as 10%'],
    ['--max-regression 5%', 'needs --baseline'],
    ['--baseline old.json --rounds 2', '--rounds: expected at least 3'],
    ['--baseline absent.json', '--baseline absent.json: ENOENT'],
    ['--baseline LICENSE', 'it is not JSON'],
    ['--baseline package.json', 'expected what `coppice bench --json` prints'],
    ['--baseline tests/fixtures/bench-v1.json --filter gae', 'none of the chosen cases'],
    ['--filter conv2d', '--filter: expected a pattern that matches'],
    ['--filter (', '--filter: Invalid regular expression'],
    ['--shape 7B', 'one of 135M'],
    ['--shape 135M,width=3', 'FIELD is one of hidden'],
    ['--shape 135M,kvHeads=2', 'divide the 9 heads'],
    ['--shape 135M --model m', 'cannot be used with'],
    ['--dtypes f32,fp8', "one of 'f32'"],
    ['--threads 1,0', 'from 1 to 1024'],
    ['--matmul 576', 'INPUTSxOUTPUTS'],
    ['--matmul 100000x1000000 --rotate 1', 'smaller sizes'],
    ['--isa abacus', "--isa: expected 'all' or"],
    ['--isa portable,', "--isa: expected 'all' or"],
    ['--isa all,abacus', "got 'abacus'"],
    ['--rotate 900T', '--rotate: expected at most'],
    ['--shape 135M,layers=9999999 --filter ^group', "of weights exceed this machine's memory"],
    ['--html docs', '--html: expected the path of a file'],
    ['--save docs', '--save: expected the path of a file'],
    ['--kernel absent.ts', '--kernel: cannot load absent.ts'],
    ['--kernel examples/kernel.ts --filter matmul', 'no function for the chosen cases'],
  ])('%s', async ([line, message]) => {
    await expect(inProcess(addBenchCommand, line.split(' '))).rejects.toThrow(message);
  });

  test.for([
    [(report) => Object.assign(report, { formatVersion: 2 }), 'formatVersion: this release reads 1, got 2'],
    [(report) => Object.assign(report, { formatVersion: '1' }), "this release reads 1, got '1'"],
    [(report) => report.results[1].rounds.fill(null), 'results[1].rounds[0]: '],
    [(report) => report.results[0].yardstick.pop(), 'results[0]: expected a yardstick time for each round'],
  ] as const)('a damaged baseline: $1', async ([edit, message]) => {
    await expect(bench({ baseline: editedFixture(edit), rounds: 3 })).rejects.toThrow(message);
  });

  test.for([
    ['{ matmull() {} }', "got 'matmull'"],
    ['{ gae: 3 }', 'gae: expected a function'],
    ['{ gae() {} }', 'declines every case'],
    ['{ gae: () => ({}) }', 'return the function to time'],
    ['{ gae: () => () => {} }', 'expected an object of results'],
    [
      '{ gae: () => () => { throw new Error("boom"); } }',
      'advantages/gae/1024 on portable×2: it threw: boom',
    ],
  ])('the module %s', async ([source, message]) => {
    const kernel = scratchFile('mine.mjs', `export default ${source};`);
    await expect(bench({ kernel, shrink: 256, isa: ['portable'] })).rejects.toThrow(message);
  });
});

describe('the page', () => {
  useChromium();

  test('has a roofline for each target and scaling plots, and keeps names as text', async () => {
    const report = await bench({ filter: ['matmul', 'attention'], threads: [1, 2], isa: ['portable'] });
    report.machine.cpu = MARKUP;
    report.results[0].contender = MARKUP;
    const path = join(scratchFolder(), 'bench.html');
    writeFileSync(path, await renderPage(benchDocument(report)));
    const page = await visit(path);
    expect(await texts(page, 'h1, .user-kernel th')).toEqual([MARKUP, `  ${MARKUP}`]);
    expect(await texts(page, '.plots h3')).toEqual([
      'portable×1',
      'portable×2',
      'The matrix product by rows',
      'Speed by threads',
    ]);
    expect(await page.locator('#roofline .chart title').count()).toBe(26);
    expect(await page.locator('.results tbody tr').count()).toBe(26);
    expect(await page.content()).not.toMatch(/NaN|undefined/);
  });
});
