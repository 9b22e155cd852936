// Learning curves: their figures, the command and the page.
import { mkdirSync, readFileSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { describe, expect, test } from 'vitest';
import { renderPage } from '../../lib/report/render/page.js';
import { renderText } from '../../lib/report/render/text.js';
import { readTrainingRuns, type TrainingReport } from '../../lib/report/training/read.js';
import { trainingDocument } from '../../lib/report/training/sections.js';
import { smoothedAt, TOPICS } from '../../lib/report/training/series.js';
import { job, start } from '../cli/coppice.js';
import { jsonl, scratchFile, scratchFolder } from '../data/scratch.js';
import { expectClose } from '../expect.js';
import { MARKUP, texts, useChromium, visit } from './browser.js';
import { plainRow, runReport, writeRun } from './support.js';

type Lines = Record<string, number>[];

function writeTraining(lines: Lines, changes: object = {}, name = 'trained'): string {
  const folder = join(scratchFolder(), name);
  mkdirSync(folder);
  const record = {
    ...{ formatVersion: 1, job: 'train', steps: lines.at(-1)?.step ?? 5, settings: { learningRate: 1e-4 } },
    sources: { model: { name: 'a/model', fingerprint: 'm' } },
    ...{ createdWith: { coppice: '0.1.0', instructionSet: 'scalar' }, startedAt: '2026-01-01T00:00:00Z' },
  };
  writeFileSync(join(folder, '_training.json'), JSON.stringify({ ...record, ...changes }));
  if (lines.length > 0) writeFileSync(join(folder, 'metrics.jsonl'), jsonl(lines));
  return folder;
}

/** The training reward is step / 100, and the held-out one goes from 0.2 to `last`. */
function climb(steps: number, last = 0.7, more: (step: number) => object = () => ({})): Lines {
  return Array.from({ length: steps + 1 }, (_, step) => ({
    ...{ step, seconds: 5 + 2 * step },
    ...(step > 0 && { 'train/reward': step / 100, 'train/ratio': 1, ...more(step) }),
    ...(step === 0 && { 'eval/reward': 0.2, 'eval/reward_stderr': 0.03 }),
    ...(step === steps && { 'eval/reward': last, 'eval/reward_stderr': 0.04 }),
  }));
}

const reportOn = async (...folders: string[]) => (await readTrainingRuns(folders)) as TrainingReport;
const trainingPage = (report: TrainingReport) => renderPage(trainingDocument(report));
const trainingText = (report: TrainingReport) => renderText(trainingDocument(report));
const near = (value: number) => expect.closeTo(value, 4);

test('held-out figures have intervals, and those of training are means over tenths', async () => {
  const { summary } = (await reportOn(writeTraining(climb(23)))).runs[0];
  expect(summary).toMatchObject({ steps: 23, finished: true, seconds: 51, notes: [] });
  expect(Object.keys(summary.heldOut)).toEqual(['eval/reward']);
  expect(summary.heldOut['eval/reward']).toMatchObject({
    first: { step: 0, value: 0.2, interval: [near(0.1412), near(0.2588)] },
    change: { value: near(0.5), interval: [near(0.402), near(0.598)] },
  });
  expect(summary.training).toEqual({
    'train/reward': { start: near(0.02), end: near(0.22), mean: near(0.12), min: 0.01, max: 0.23, steps: 23 },
    'train/seconds_per_step': { start: 2, end: 2, mean: 2, min: 2, max: 2, steps: 23 },
    'train/ratio': { start: 1, end: 1, mean: 1, min: 1, max: 1, steps: 23 },
  });
});

test('speed comes from the times and the tokens, and not from a step that took no time', async () => {
  const lines = [3, 3, 7].map((seconds, i) => ({ step: i + 1, seconds, 'train/tokens': 12 }));
  const { training } = (await reportOn(writeTraining(lines))).runs[0].summary;
  expect(training['train/tokens_per_second']).toMatchObject({ start: 4, end: 3, steps: 2 });
});

test('a loss that is only rounding is 0, and a small one beside a real one is kept', async () => {
  const lossOf = async (...losses: number[]) => {
    const lines = losses.map((loss, i) => ({ step: i + 1, seconds: i, 'train/loss': loss }));
    return (await reportOn(writeTraining(lines))).runs[0].summary.training['train/loss'];
  };
  expect(await lossOf(7e-9, -1e-8)).toMatchObject({ min: 0, max: 0 });
  expect(await lossOf(0.1, 7e-9)).toMatchObject({ min: 7e-9, max: 0.1 });
});

test("an interval on few tasks is Student's, and there is none without any spread", async () => {
  const lines = [0.1, 0].map((stderr, step) => ({
    ...{ step, seconds: step, 'eval/reward': 0.5, 'eval/reward_stderr': stderr, 'eval/reward_tasks': 3 },
  }));
  const { heldOut } = (await reportOn(writeTraining(lines))).runs[0].summary;
  expect(Object.keys(heldOut)).toEqual(['eval/reward']);
  expectClose(heldOut['eval/reward'].first.interval ?? [], [0.5 - 0.4303, 0.5 + 0.4303], 1e-3);
  expect(heldOut['eval/reward'].last.interval).toBeNull();
});

test('smoothing follows a line to both ends, over gaps too, and removes noise', () => {
  const steps = Array.from({ length: 59 }, (_, i) => i + 7 * Math.floor(i / 20));
  const smooth = (valueAt: (step: number, i: number) => number) => {
    const readings = steps.map((step, i) => ({ step, value: valueAt(step, i) }));
    return steps.map((_, i) => smoothedAt(readings, i, 9));
  };
  expectClose(
    smooth((step) => 3 - step / 2),
    steps.map((step) => 3 - step / 2),
    1e-9,
  );
  expectClose(
    smooth((_, i) => i % 2),
    steps.map(() => 0.5),
    0.2,
  );
  expect(Math.min(...smooth((_, i) => Number(i === 55)))).toBe(0);
});

test('the command prints tables or JSON, and writes the page, for a run that is under way', async () => {
  const [a, b] = [
    writeTraining(climb(23)),
    writeTraining(climb(8, 0.3), { steps: 40, settings: { learningRate: 0.5 } }),
  ];
  writeFileSync(join(b, 'metrics.jsonl'), '{"step":9,"sec', { flag: 'a' });
  const page = join(a, 'curves.html');
  const [text, json] = [await runReport(a, '--html', page), await runReport(a, b, '--json')];
  expect(text.stdout).toMatch(
    /reward +0\.200 \(0\.141 to 0\.259\) +0\.700 \(0\.622 to 0\.778\) +\+0\.500 \(\+0\.402 to \+0\.598\)/,
  );
  expect(text.stdout).toMatch(/reward +0\.0200 +0\.220 +0\.0100 +0\.230 +▁▁▂.*█\n/);
  expect(readFileSync(page, 'utf8')).toContain('aria-label="Reward"');
  expect(JSON.parse(json.stdout)).toMatchObject({
    runs: [
      { finished: true },
      { finished: false, steps: 8, plannedSteps: 40, notes: [expect.stringContaining('step 8 of 40')] },
    ],
    comparison: {
      differences: { 'eval/reward': { value: near(-0.4), interval: [near(-0.5109), near(-0.2891)] } },
      differingSettings: ['learningRate'],
    },
  });
});

test('a folder that coppice train wrote has each of the main curves', async () => {
  const env = scratchFile(
    'reward.mjs',
    'export default { reward: ({ tokens, prompt }) => (tokens[0] % 2) + Buffer.from(prompt).reduce((a, b) => a + b) / 1000 };',
  );
  const flags = job({ env, steps: 2, 'batch-size': 2, n: 6, holdout: 2 });
  const { code, stderr } = await start('train', flags).exit;
  expect(code, stderr).toBe(0);
  const report = await reportOn(flags.out);
  expect(report.runs[0].summary.heldOut['eval/reward'].change?.interval).toHaveLength(2);
  const page = await trainingPage(report);
  for (const [topic, [title]] of TOPICS) if (topic !== 'kl') expect(page).toContain(`aria-label="${title}`);
});

test('the command refuses what does not fit a training folder', async () => {
  const folder = writeTraining(climb(3));
  const damaged = writeTraining([
    { step: 2, seconds: 1 },
    { step: 1, seconds: 2 },
  ]);
  const cases = [
    [[await writeRun([plainRow('a', 0)]), folder], 'has no _training.json'],
    [[folder, '--by', 'source'], '--by is for run folders'],
    [[folder, '--html', join(folder, 'metrics.jsonl')], 'a name that ends in .html'],
    [[damaged], 'metrics.jsonl, line 2: step'],
  ] as const;
  for (const [args, message] of cases)
    await expect(runReport(...args)).rejects.toMatchObject({
      code: expect.stringMatching(/^INVALID_(ARGUMENT|INPUT)$/),
      message: expect.stringContaining(message),
    });
});

test('two runs are side by side, with a warning when their losses mean different things', async () => {
  const folders = [writeTraining(climb(9)), writeTraining(climb(4, 0.3), { settings: { objective: 'dpo' } })];
  const text = trainingText(await reportOn(...folders));
  expect(text).toMatch(
    /at step +9 +4\n +reward +0\.700 \(.*\) +0\.300 \(.*\) +-0\.400 \(-0\.511 to -0\.289\)/,
  );
  expect(text).toMatch(/Settings that differ.*objective +- +dpo.*not on one scale/s);
});

test('names from the files cannot drive the terminal, or be taken for methods', async () => {
  const odd = writeTraining(climb(2, 1, () => ({ '\u001b[2J': 1, constructor: 2 })));
  const text = trainingText(await reportOn(odd, writeTraining([])));
  expect(text).not.toContain('\u001b');
  expect(text).toMatch(/constructor +2\.00 +2\.00 +- +-/);
  expect(text).toContain('Note on B: The run has no metrics yet.');
});

test("a page's size does not grow with the run, and it keeps a single spike", async () => {
  const spiky = (step: number) => ({ 'train/gradient_norm': step === 777 ? 1e4 : 1 + (step % 3) });
  const [short, long] = await Promise.all(
    [1000, 30_001].map(async (steps) => trainingPage(await reportOn(writeTraining(climb(steps, 1, spiky))))),
  );
  expect(long.length).toBeLessThan(1.1 * short.length);
  const chart = /log scale.*?<\/svg>/s.exec(long)?.[0] ?? '';
  const heights = (name: string) =>
    Array.from(
      new RegExp(`class="${name}".*? d="([^"]*)"`, 's').exec(chart)?.[1].matchAll(/,([\d.]+)/g) ?? [],
      ([, y]) => Number(y),
    );
  expect(Math.min(...heights('raw'))).toBeLessThan(20);
  expect(Math.min(...heights('trend'))).toBeGreaterThan(100);
});

describe('in Chromium', () => {
  useChromium();
  const open = async (...folders: string[]) =>
    visit(scratchFile('page.html', await trainingPage(await reportOn(...folders))));

  test('markup stays text in the names of runs, metrics and settings', async () => {
    const name = '<img src=x onerror=alert(3)>';
    const folders = [1, 2].map((n) =>
      writeTraining(
        climb(41 * n, 0.5, (step) => ({ [MARKUP]: step, [`eval/${MARKUP}2`]: step })),
        { settings: { [MARKUP]: MARKUP + n }, sources: { model: { name: MARKUP, fingerprint: MARKUP } } },
        name + n,
      ),
    );
    const page = await open(...folders);
    expect(await page.locator('img, #injected, script, main style').count()).toBe(0);
    expect(await page.title()).toBe(`${name}1 and ${name}2: Coppice report`);
    for (const selector of [
      '.facts',
      '.curves h3 >> nth=-1',
      '#metrics table >> nth=0',
      '#metrics table >> nth=1',
      '.differs',
    ])
      expect(await page.locator(selector).first().textContent(), selector).toContain(MARKUP);
    expect(await page.getAttribute('.chart >> nth=-1', 'aria-label')).toBe(`${MARKUP}2`);
    expect(await page.locator('.large .trend path').count()).toBe(2);
  });

  test('held-out points lie on the scale of the curve, within their intervals, on a narrow screen too', async () => {
    const page = await open(writeTraining(climb(20, 0.1, (step) => ({ 'train/kl': 0, 'train/own': step }))));
    expect(await texts(page, '.curves h3')).toEqual(['Reward', 'KL', 'Seconds per step', 'Own']);
    expect(await texts(page, '.tile b')).toEqual(['0.100', '-0.100', '0.195', '45 s']);
    expect(await texts(page, '.held-out title')).toEqual([
      'held out, step 0: 0.200 (0.141 to 0.259)',
      'held out, step 20: 0.100 (0.0216 to 0.178)',
    ]);
    expect((await texts(page, '.large .strips title'))[6]).toBe('step 7 (19 s): 0.07');
    const boxes = (selector: string) =>
      page
        .locator(`.large ${selector}`)
        .evaluateAll((all) => all.map((each) => each.getBoundingClientRect().toJSON()));
    const [[curve], dots, bars] = await Promise.all(
      ['.trend path', '.held-out > *', '.interval line'].map(boxes),
    );
    const middles = (all: DOMRect[]) => all.map(({ top, height }) => top + height / 2);
    const unit = curve.height / 0.19;
    expectClose(middles(dots), [curve.top, curve.top + 0.1 * unit], 1.5);
    expectClose(middles(bars), middles(dots), 1.5);
    expectClose(
      bars.map(({ height }) => height),
      [0.1176 * unit, 0.1568 * unit],
      1.5,
    );

    await page.setViewportSize({ width: 340, height: 700 });
    expect(await page.evaluate(() => document.documentElement.scrollWidth)).toBeLessThanOrEqual(340);
  });

  test('runs without metrics, or with only a first evaluation, have a page', async () => {
    expect(await (await open(writeTraining([]))).textContent('.note')).toContain(
      'The run has no metrics yet.',
    );
    const page = await open(
      writeTraining([{ step: 0, seconds: 0, 'eval/loss': 2 }], { steps: 9 }),
      writeTraining([]),
    );
    expect(await texts(page, '.large h3, .large .held-out title')).toEqual([
      'Loss',
      'held out, step 0: 2.00',
    ]);
    expect(await page.content()).not.toMatch(/NaN|undefined|Infinity/);
  });
});
