// A run is never resumed under another reward, wherever the change lies.
import { appendFileSync, cpSync, mkdirSync, writeFileSync } from 'node:fs';
import { dirname, join } from 'node:path';
import { expect, test } from 'vitest';
import { job, manifestOf, model, newFolder, rollout, tryRollout } from '../cli/coppice.js';
import { scratchFolder } from '../data/scratch.js';
import { findPython } from '../envs/code/support.js';
import { classifierFolder } from '../envs/rewards/classifier.js';
import { openScorer } from '../envs/support.js';
import { patchJson } from '../model/support.js';
import { arithmeticLog, expectRefusal, type Job, logOf, score } from '../score/support.js';

function folderOf(files: Record<string, string>): string {
  const folder = scratchFolder();
  for (const [name, text] of Object.entries(files)) {
    mkdirSync(dirname(join(folder, name)), { recursive: true });
    writeFileSync(join(folder, name), text);
  }
  return folder;
}

/** Scores one more task each time. */
function resumable(flags: Job) {
  const [data, out] = [logOf(arithmeticLog(3)), newFolder()];
  let limit = 0;
  return Object.assign((more: Job = {}) => score(data, { out, limit: ++limit, ...flags, ...more }), { out });
}

const MODULE = {
  'reward.ts': `import { half } from './lib/half.js';
    import 'installed';
    export default { reward: async () => half + (await import('./late.mjs')).late };`,
  'lib/half.ts': "import values from '../values.json'; export const half = values.half;",
  'values.json': '{"half": 0.5}',
  'late.mjs': 'export const late = 1;',
  'node_modules/installed/index.js': '',
};

const PYTHON = {
  'reward.py':
    'import half\ndef compute_score(solution_str):\n  from pack import late\n  return half.X + late.X',
  'half.py': 'import json\nX = 0.5',
  'pack/late.py': 'from .one import X',
  'pack/one.py': 'X = 1',
};

test.each([
  [MODULE, 'reward.ts', ['late.mjs', 'lib/half.ts', 'values.json']],
  [PYTHON, 'reward.py', ['half.py', 'pack/late.py', 'pack/one.py']],
])('the files that a reward imports may move, but not change: %#', async (files, entry, imports) => {
  const envOptions = entry.endsWith('.py') ? { python: findPython() } : undefined;
  const resume = resumable({ env: join(folderOf(files), entry), envOptions });
  expect((await resume()).meanReward).toBe(1.5);
  expect(Object.keys(manifestOf(resume.out).sources.env?.dependencies ?? {}).sort()).toEqual(imports);

  const moved = folderOf(files);
  expect((await resume({ env: join(moved, entry) })).tasks).toBe(2);
  appendFileSync(join(moved, imports[2]), '\n');
  await expectRefusal(resume({ env: join(moved, entry) }), 'RUN_MISMATCH', `${imports[2]}, which the reward`);
});

test('a worker that starts after an import has changed stops the rollout', async () => {
  const folder = folderOf({
    'r.mjs': "import './x.mjs'; export default { reward: () => process.exit() };",
    'x.mjs': '',
  });
  const scorer = await openScorer(join(folder, 'r.mjs'));
  const input = { task: {}, answer: 0, text: '', tokens: new Int32Array(), finishReason: 'stop' } as const;
  expect((await scorer.score(input)).error).toContain('worker failed');
  appendFileSync(join(folder, 'x.mjs'), '\n');
  await expectRefusal(scorer.score(input), 'RUN_MISMATCH', 'or a file that it imports');
});

test('a module has the versions of the built-ins that it uses', async () => {
  const source =
    "import { environments } from 'coppice'; export default { reward: environments.math().reward };";
  const { info } = await openScorer(join(folderOf({ 'r.ts': source }), 'r.ts'));
  expect(info[0].builtIns).toEqual([expect.stringMatching(/^math@\d+$/)]);
});

test.each([
  ['judge', () => model('qwen3'), { method: 'probability', template: '{{completion}}' }, 'the judge'],
  ['reward-model', () => classifierFolder(), { label: 'good' }, 'the reward model'],
])('the model of %s may move, but not change', async (env, original, options, name) => {
  const resume = resumable({ env, envOptions: { ...options, model: original() } });
  expect((await resume()).errors).toBe(0);
  const moved = scratchFolder();
  cpSync(original(), moved, { recursive: true });
  const envOptions = { ...options, model: moved };
  expect((await resume({ envOptions })).tasks).toBe(2);
  patchJson(join(moved, 'config.json'), { rms_norm_eps: 0.01 });
  await expectRefusal(resume({ envOptions }), 'RUN_MISMATCH', `${name}, which the reward`);
});

test("a strategy's imports count too", async () => {
  const folder = folderOf({
    'strategy.mjs': "import './n.mjs'; export default async (c) => [await c.advance(c.start())];",
    'n.mjs': '',
  });
  const flags = job({ strategy: join(folder, 'strategy.mjs'), n: undefined, limit: 1 });
  await rollout(flags);
  appendFileSync(join(folder, 'n.mjs'), '\n');
  const { code, stderr } = await tryRollout({ ...flags, limit: 2 });
  expect([code, stderr]).toEqual([2, expect.stringContaining('n.mjs, which the strategy')]);
});
