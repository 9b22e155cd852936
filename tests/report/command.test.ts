import { appendFileSync, existsSync, readdirSync, readFileSync, symlinkSync } from 'node:fs';
import { join } from 'node:path';
import { expect, test } from 'vitest';
import { checkPagePath } from '../../lib/report/output-file.js';
import { packSamples } from '../../lib/report/run/samples.js';
import { type Flags, job, model, newFolder, partsOf, ROOT, rollout, start } from '../cli/coppice.js';
import { scratchFolder } from '../data/scratch.js';
import { plainRow, reportOn, rewardRows, runReport, spawnReport, writeRun } from './support.js';

const fixture = (name: string) => join(ROOT, 'tests/fixtures/runs', name);

test("gives the figures of the job's own summary, and leaves the run able to resume", async () => {
  const flags = job({ env: fixture('reward.mjs'), limit: 4 });
  const { tasks, samples, meanReward, passAtK, tasksWithSignal, meanTokens, truncated, promptTokensSaved } =
    await rollout(flags);
  const { stdout, stderr } = await runReport(flags.out, '--json', '--out', join(flags.out, '_report.html'));
  expect(stderr).not.toContain('warning');
  expect(JSON.parse(stdout)).toMatchObject({
    ...{ tasks, samples, passAtK, tasksWithSignal, meanTokens, truncated, promptTokensSaved },
    meanReward: expect.closeTo(meanReward as number, 12),
  });
  expect(await rollout({ ...flags, limit: 5 })).toMatchObject({ storedTasks: 4, tasks: 5 });
});

test('reads both formats of version 1, and writes nothing unasked', async () => {
  const folders = [fixture('v1-jsonl'), fixture('v1-parquet')];
  const before = folders.map((folder) => readdirSync(folder));
  const { stdout, stderr } = await runReport(...folders);
  expect(stdout).toMatch(/mean reward .* 0 \(0 to 0\)\n/);
  expect(stderr).toContain('--html');
  expect(folders.map((folder) => readdirSync(folder))).toEqual(before);
});

test('takes a run without rows beside one without rewards', async () => {
  const page = join(scratchFolder(), 'new/folder/page.html');
  const { stdout } = await runReport(
    await writeRun([]),
    await writeRun(rewardRows([[null]])),
    '--html',
    page,
  );
  expect(stdout).toMatch(/no task in common.*no rows yet.*No sample has a reward/s);
  expect(stdout + readFileSync(page, 'utf8').split('<script')[0]).not.toMatch(/NaN|undefined|Infinity/);
});

test("keeps control characters in users' text from the terminal", async () => {
  const text = 'a\x1b[2J\x07\x9b\r\u202eb';
  const cells = { error: text, finish_reason: text, reward_parts: { [text]: 1 }, [text]: text };
  const sources = { model: { name: text, fingerprint: 'f' } };
  const folder = await writeRun([plainRow(text, 0, cells)], { sources }, text);
  const [shown, json, refused] = await Promise.all([
    spawnReport(folder, '--by', text, '--html', join(scratchFolder(), 'page.html')),
    spawnReport(folder, '--json'),
    spawnReport(folder, '--by', 'absent'),
  ]);
  for (const { stdout, stderr } of [shown, json, refused])
    expect((stdout + stderr).replaceAll('\n', '')).not.toMatch(/[\p{Cc}\u202e]/u);
  expect(shown.stdout).toContain('a\\u001b[2J');
  expect(JSON.parse(json.stdout).errorGroups[0].message).toBe(text);
  expect(refused.code).toBe(2);
});

test('refuses what is no run, a damaged part and bad flags, and writes no page', async () => {
  const [good, damaged] = [await writeRun(rewardRows([[1]])), await writeRun(rewardRows([[1]]))];
  appendFileSync(partsOf(damaged)[0], '\n');
  const page = join(scratchFolder(), 'page.html');
  const cases: [string[], RegExp][] = [
    [[good, scratchFolder()], /is not a run folder/],
    [[damaged], /does not match its checksum/],
    [[good, '--tokenizer', '/no/such/folder'], /no folder '\/no\/such\/folder'/],
    [[good, '--vote-pattern', '('], /--vote-pattern: expected a regular expression/],
  ];
  for (const [args, message] of cases) {
    const code = expect.stringMatching(/^(INVALID_(ARGUMENT|INPUT)|MODEL_NOT_FOUND|RUN_MISMATCH)$/);
    await expect(runReport(...args, '--html', page)).rejects.toMatchObject({
      code,
      message: expect.stringMatching(message),
    });
  }
  expect(existsSync(page)).toBe(false);
});

test('a page may not lie where it would be taken for data, or replace a file of a run', async () => {
  const folder = await writeRun(rewardRows([[1]]));
  const link = join(scratchFolder(), 'link');
  symlinkSync(folder, link);
  const inside = ['report.html', 'pages/_report.html', '_manifest.json'].map((name) => join(folder, name));
  for (const path of [...inside, partsOf(folder)[0], join(link, 'report.html')])
    await expect(checkPagePath('--html', path)).rejects.toThrow(/inside a run folder.*_report\.html/);
  await expect(checkPagePath('--html', folder)).rejects.toThrow(/expected the path of a file/);
  await expect(checkPagePath('--html', join(folder, '_pages/report.html'))).resolves.toBeUndefined();
});

test('a scored run has the KL of its columns, and the tokens of the run that it read', async () => {
  const flags = job({ limit: 3 });
  await rollout(flags);
  const [judged, compared] = [newFolder(), newFolder()];
  const score = (more: Flags) => start('score', { data: flags.out, ...more }).exit;
  await Promise.all([
    score({ env: 'math', out: judged }),
    score({ model: model('llama'), 'ref-model': model('llama'), threads: 1, out: compared }),
  ]);
  const report = await reportOn([judged, compared]);
  const { runs, comparison } = report;
  expect(comparison?.pairedTasks).toBe(3);
  expect(runs[1].summary.kl).toMatchObject({ reference: { k1: { value: 0 } }, logged: { k3: { value: 0 } } });
  const { tasks, warnings } = await packSamples(report);
  expect([warnings, tasks[0].sides[0]?.samples[0].tokens?.pieces]).toEqual([[], expect.any(Array)]);
});
