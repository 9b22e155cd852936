import { join } from 'node:path';
import { expect, test } from 'vitest';
import { type Manifest, readManifest } from '../../lib/data/run/manifest.js';
import { inferDraw } from '../../lib/jobs/offline/policies.js';
import { job, model, newFolder, rollout, rowsOf, start } from '../cli/coppice.js';
import { scratchFile } from '../data/scratch.js';
import { expectClose } from '../expect.js';
import { evaluated, withReturns } from './commands.js';

const sum = (values: number[]) => values.reduce((a, b) => a + b, 0);

test('a run that is scored at another temperature is evaluated and weighed', async () => {
  const env = scratchFile('length.mjs', 'export default { reward: ({ text }) => text.length };');
  const sampled = job({ env, 'top-p': 0.9 });
  await rollout(sampled);
  await expect(evaluated(sampled.out)).rejects.toThrow('has no propensities');

  const out = newFolder();
  const scoring = await start('score', {
    data: sampled.out,
    model: model('llama'),
    temperature: 0.7,
    threads: 1,
    out,
  }).exit;
  expect(scoring.code, scoring.stderr).toBe(0);
  const rows = await rowsOf(out);
  const weights = rows.map((row) =>
    Math.exp(sum(row.logprobs as number[]) - sum(row.sampling_logprobs as number[])),
  );
  const snips = sum(rows.map((row, i) => weights[i] * Number(row.reward))) / sum(weights);
  const { estimates, groups, columns } = await evaluated(out);
  expectClose([Number(estimates.snips?.value)], [snips], 1e-9);
  expect(estimates.snips?.ess).toBeLessThan(rows.length - 1);
  expect(groups).toBe(6);
  expect(columns.sampling_logprob).toBe('sampling_logprobs');
  expect(inferDraw(await readManifest(out))).toBe('filtered');

  const { table, column } = await withReturns(out, { weights: ['rw', 'aw'] });
  expect(table).toEqual(expect.arrayContaining(rows.map((row) => expect.objectContaining(row))));
  expectClose([sum(column('weight_rw')), sum(column('weight_aw'))], [1, 1], 1e-12);
  const inside = await start('returns', { data: out, weights: 'rw', out: join(out, 'weights.parquet') }).exit;
  expect(inside).toMatchObject({ code: 2, stderr: expect.stringContaining('outside any run folder') });
});

test.each<[object, object, string]>([
  [{ temperature: 0.7, topK: -1, topP: 1, adaptiveTemperature: null }, {}, 'plain'],
  ...Object.entries({
    temperature: 0,
    topK: 5,
    topP: 0.9,
    minP: 0.1,
    presencePenalty: -1,
    repetitionPenalty: 1.1,
    adaptiveTemperature: {},
  }).map(([name, value]): [object, object, string] => [{ [name]: value }, {}, 'filtered']),
  [{}, { strategy: { name: 'dapo' } }, 'selected'],
])('a rollout with %j and %j is %s', (settings, sources, draw) => {
  expect(inferDraw({ job: 'rollout', settings, sources } as Manifest)).toBe(draw);
});

test('score sends a log of steps to the commands that take it', async () => {
  const data = scratchFile('steps.csv', 'episode,reward,done\n0,1,true\n');
  const exit = await start('score', { data, out: newFolder() }).exit;
  expect(exit).toMatchObject({ code: 2, stderr: expect.stringContaining('`coppice returns`') });
});
