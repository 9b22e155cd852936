// The environments in workers, as a rollout runs them.
import { writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { expect, test } from 'vitest';
import { environments, rollout, strategies } from '../../../lib/index.js';
import { scratchFolder } from '../../data/scratch.js';
import { scriptedPolicy } from '../../rollout/scripted.js';
import { fenced, findPython, MIB, needsBubblewrap } from './support.js';

/** One episode for each list of turns. */
async function play(env: object, task: object, scripts: string[][]) {
  const policy = await scriptedPolicy((_, { sample, turn }) => scripts[sample][turn]);
  const strategy = strategies.group({ n: scripts.length });
  const options = { policy, tasks: [task], env: env as never, strategy, sampling: { maxTokens: 500 } };
  const episodes = [];
  for await (const group of rollout({ ...options, rewards: { workers: 1 } }))
    episodes.push(...group.episodes);
  return episodes;
}

const PROGRAMS = {
  python: ['while True: pass', 'x = [0] * 10**8', 'while True: print(1)', 'def one(): return 1'],
  javascript: ['for (;;);', 'new Uint8Array(1e8)', 'for (;;) console.log(1)', 'const one = () => 1'],
};

test.for(['python', 'javascript'] as const)(
  'goes on past a loop, a hog and a flood in %s',
  async (language, context) => {
    if (language === 'python') await needsBubblewrap(context);
    const env = environments.code({ language, timeLimitMs: 600, memoryBytes: 64 * MIB, outputBytes: 1000 });
    const right = PROGRAMS[language][3];
    const scripts = PROGRAMS[language].map((code) => [
      fenced(code === right ? code : `${code}\n${right}`, language),
    ]);
    const episodes = await play(env, { prompt: 'Write one().', test: 'assert(one() == 1)' }, scripts);
    expect(episodes.map(({ reward, error }) => error ?? reward)).toEqual([0, 0, 0, 1]);
  },
);

test("the interpreter's result reaches the policy, and its answer is scored", async () => {
  const call = `<tool_call>\n{"name": "code_interpreter", "arguments": {"code": "6 * 7"}}\n</tool_call>`;
  const env = environments.interpreter({ language: 'javascript' });
  const [episode] = await play(env, { prompt: 'Six sevens?', answer: '42' }, [[call, '\\boxed{42}']]);
  expect(episode).toMatchObject({ reward: 1, turns: [{ messages: [{ content: '42' }] }, {}] });
});

test('the guest code of the bundle keeps the names that a program can print', async () => {
  const code = "console.log(setTimeout, require, require('util').format, require('assert').ok)";
  const call = `<tool_call>${JSON.stringify({ name: 'code_interpreter', arguments: { code } })}</tool_call>`;
  const env = environments.interpreter({ language: 'javascript' });
  const [{ turns }] = await play(env, { prompt: 'Names?', answer: '1' }, [[call, '1']]);
  const content = '[Function: setTimeout] [Function: require] [Function: format] [Function: ok]';
  expect(turns?.[0].messages).toMatchObject([{ content }]);
});

test("only a reward file's score counts, and a hang costs one episode", async () => {
  const path = join(scratchFolder(), 'reward.py');
  const source = `
def compute_score(solution_str):
    while solution_str == "hang": pass
    return {"score": 0.5, "length": len(solution_str)}`;
  writeFileSync(path, source);
  const episodes = await play(
    environments.python({ path, python: findPython(), timeoutMs: 500 }),
    { prompt: 'a' },
    [['hang'], ['abc']],
  );
  expect(episodes).toMatchObject([
    { reward: null, error: expect.stringContaining('timed out') },
    { reward: 0.5, rewardParts: { compute_score: 0.5, length: 3 } },
  ]);
});
