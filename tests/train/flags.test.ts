import { existsSync, readFileSync } from 'node:fs';
import { join } from 'node:path';
import { expect, test } from 'vitest';
import { objectives } from '../../lib/index.js';
import { checkInputs, findObjective } from '../../lib/train/method.js';
import { RECIPES } from '../../lib/train/recipes.js';
import { ROOT } from '../cli/coppice.js';
import { scratchFile } from '../data/scratch.js';
import { envOf, expectRefusal, jobOf, online, train, watchUpdates } from './support.js';

const NAMED = { model: 'm', data: 'd', out: 'o' };
const TURNS = `
  reset: () => ({ state: 0, messages: 'Go.' }),
  step: ({ state, tokens }) => ({
    state: state + 1, messages: [{ role: 'tool', content: 'ok' }], reward: tokens[0] % 3, done: state === 1,
  })`;
const SMALL: Record<string, object> = {
  treeRl: { 'strategy-options': '{"chains":2}' },
  segmentPo: { 'strategy-options': '{"widths":[2,2],"segmentTokens":2}' },
  segmentPoChain: { n: 2, 'strategy-options': '{"every":2,"continuations":2}' },
  // Many samples, so that some of a random model's answers agree.
  ttrl: { env: undefined, n: 64, 'max-tokens': 8 },
};

test.for(Object.keys(RECIPES))('the recipe %s takes a step', async (recipe) => {
  const { batches } = watchUpdates();
  const hasTurns = ['arpo', 'aepo', 'treeGrpo', 'gigpo'].includes(recipe);
  const turns = hasTurns && { env: envOf(TURNS), 'no-chat': undefined };
  const { metrics, errors } = await train(
    online({ recipe, n: undefined, steps: 1, ...turns, ...SMALL[recipe] }),
  );
  expect(errors).toBe(0);
  expect(metrics[0]['train/gradient_norm']).toBeGreaterThan(0);
  expect(metrics[0]['train/ratio'] ?? 1).toBe(1);
  expect(batches()[0].some(({ lossMask }) => Array.from(lossMask ?? []).includes(0))).toBe(hasTurns);
  if (recipe === 'segmentPoChain') expect(batches()[0]).toHaveLength(6);
});

test('the docs list each recipe', () => {
  const page = readFileSync(join(ROOT, 'docs/reference/train.md'), 'utf8');
  for (const [name, { strategy, advantage, objective }] of Object.entries(RECIPES)) {
    const cells = [name, strategy, advantage, objective].map((each) =>
      each ? ` \`${each}\`[^|]*` : '[^|]*',
    );
    expect(page).toMatch(new RegExp(`^\\|${cells.join('\\|')}\\|`, 'm'));
  }
});

test('flags override a recipe, and options merge unless their part is replaced', async () => {
  const resolved = (flags: object) => jobOf({ ...NAMED, ...flags });
  expect(await resolved({ recipe: 'DAPO', n: 4 })).toMatchObject({
    strategy: 'dapo',
    n: 4,
    objective: 'dapo',
  });
  expect(await resolved({ recipe: 'dapo', advantage: 'grpo' })).toMatchObject({ n: 16, advantage: 'grpo' });
  expect((await resolved({ recipe: 'dapo', strategy: 'treeRl' })).n).toBeUndefined();
  const options = async (flags: object) => (await resolved({ recipe: 'cispo', ...flags })).objectiveOptions;
  expect(await options({ 'objective-options': '{"clipHigh":4}' })).toEqual({ clipLow: 1, clipHigh: 4 });
  expect(await options({ objective: 'sft' })).toEqual({});
});

test('every objective can be fed, but for those that name what they lack', async () => {
  const refused: Record<string, string> = {};
  const required: Record<string, object> = { ahpo: { minSuccesses: 1 }, rexRag: { probeShare: 0.1 } };
  const job = await jobOf({ ...NAMED, 'max-tokens': 77 });
  for (const objective of Object.keys(objectives)) {
    try {
      checkInputs(findObjective({ ...job, objective, objectiveOptions: { ...required[objective] } }), true);
    } catch (error) {
      refused[objective] = /needs (\w+), which/.exec(String(error))?.[1] ?? String(error);
    }
  }
  expect(refused).toEqual({
    aepoArbitrary: 'exploratory',
    alignDistil: 'teacherLogits',
    distill: 'teacherLogits',
    epo: 'historicalEntropy',
    gtpoTrajectory: 'weights',
    opaDpo: 'imagePairs',
    papo: 'maskedImageLogprobs',
    rexRag: 'probeLogprobs',
  });
  expect(findObjective({ ...job, objective: 'drGrpo' }).objective).toEqual(
    objectives.drGrpo({ maxLength: 77 }),
  );
});

test.for([
  [{ objective: 'distill' }, "'distill' needs teacherLogits"],
  [{ objective: 'grpoo' }, '--objective: expected one of'],
  [{ 'objective-options': '{"clip":1}' }, "unknown option 'clip'"],
  [{ 'objective-options': '{"clipLow":"widths"}' }, 'needs widths'],
  [{ advantage: 'dcpo', 'advantage-options': '{"k":1}' }, "unknown option 'k'"],
  [{ advantage: 'gae' }, "needs a critic's values"],
  [{ recipe: 'constructor' }, '--recipe: expected one of'],
  [{ env: undefined }, 'needs rewards: give --env'],
  [{ updates: 4 }, '--updates: expected at most the 3 groups'],
  [{ holdout: 1, 'eval-data': 'x' }, '--holdout does not go with --eval-data'],
  [{ 'eval-n': 2 }, '--eval-n needs --eval-data or --holdout'],
  [{ adapter: 'x' }, '--rank does not go with --adapter'],
  [{ data: undefined }, '--data is required'],
] as const)('%j is refused before the model loads', async ([own, text]) => {
  const flags = online({ model: '/no/such/model', ...own });
  await expectRefusal(train(flags), 'INVALID_ARGUMENT', text);
  expect(existsSync(flags.out)).toBe(false);
});

test('a config file gives what the flags would, and the command line overrides it', async () => {
  const flags = {
    ...{ ...NAMED, 'learning-rate': 0.0001, 'no-chat': true, merge: true, 'target-modules': 'q_proj,v_proj' },
    ...{
      'objective-options': '{"kl":{"coefficient":0.1}}',
      map: 'prompt=q',
      stop: 'b',
      steps: 9,
      reward: 'format=0.5',
    },
  } as const;
  const yaml = `\uFEFFmodel: m\r\ndata: [d]\nout: o\nlearning_rate: 1e-4 # low\nchat: false\nmerge: true\nholdout:
target-modules: [q_proj, v_proj]\nobjectiveOptions:\n  kl: {coefficient: 0.1}\nmap: {prompt: q}\nstop: [a]\nsteps: 3\nreward: {format: 0.5}`;
  const expected = await jobOf(flags);
  for (const config of [
    scratchFile('c.yaml', yaml),
    scratchFile('c.json', JSON.stringify(flags, null, '\t')),
  ])
    expect(await jobOf({ config, steps: 9, stop: 'b' })).toEqual(expected);
});

test.for([
  ['stpes: 3', "'stpes' is not a flag"],
  ['shard: 0/2', "'shard' is not a flag"],
  ['steps: -1', "'steps': -1 is invalid. Expected an integer of at least 1"],
  ['steps: [1, 2]', "'steps': expected one value"],
  ['schedule: wavy', 'constant, linear, cosine'],
  ['merge: yes please', 'expected true or false'],
  ['system: 007', 'text, in quotes'],
  ['stop: [007]', 'text, in quotes'],
  ['batch-size: 1\nbatchSize: 2', "repeats 'batch-size'"],
  ['steps: 1\nsteps: 2', 'line 2'],
  ['- steps', 'flags and their values'],
])('the config %j is refused', async ([content, text]) => {
  await expectRefusal(jobOf({ ...NAMED, config: scratchFile('c.yaml', content) }), 'INVALID_ARGUMENT', text);
});

test('a config file may name data by a number', async () => {
  const config = scratchFile('c.yaml', 'model: m\nout: o\ndata: 2024');
  expect(await jobOf({ config })).toEqual(await jobOf({ model: 'm', out: 'o', data: '2024' }));
});

test('examples/arithmetic.yaml is a whole config but for its data and its folder', async () => {
  const job = await jobOf({ config: join(ROOT, 'examples/arithmetic.yaml'), data: 'd', out: 'o' });
  expect(job).toMatchObject({ env: 'math', maxTokens: 12, learningRate: 3e-4, holdout: 128 });
});
