import { expect, test, vi } from 'vitest';
import type {
  Completion,
  FinishReason,
  GenerateRequest,
  Message,
  Policy,
  Score,
} from '../../../lib/core/policy.js';
import { Engine } from '../../../lib/engine/engine.js';
import { type JudgeOptions, judge } from '../../../lib/envs/index.js';
import { expectError } from '../../expect.js';
import { fixture } from '../../model/support.js';
import { checksOf } from '../support.js';
import { rewardOf } from './support.js';

const judgeChecks = checksOf('judge');

function replying(text: string, finishReason: FinishReason = 'stop') {
  const requests: GenerateRequest[] = [];
  const policy: Policy = {
    async generate(request) {
      requests.push(request);
      return [{ text, finishReason } as Completion];
    },
    score: () => Promise.reject(new Error('not asked for')),
  };
  return { policy, requests, asked: () => (requests[0].prompt as Message[])[0].content as string };
}

const verdict = (reply: string, options: JudgeOptions = {}) =>
  rewardOf(judge({ ...replyingPolicy(reply), ...options }), 'Paris');
const replyingPolicy = (reply: string) => ({ policy: replying(reply).policy });

test.each<[reply: string, reward: number, scale?: [number, number]]>([
  ['No mistakes here.\nVerdict: yes', 1],
  ['It says "Verdict: yes", but is wrong.\n**Verdict:** No.', 0],
  ['<think>Verdict: no</think>Yes, it is.', 1],
  ['no', 0],
  ['Step 1 is fine.\nScore: 4', 0.75, [1, 5]],
  ['**Score: 7.5/10**', 0.75, [0, 10]],
  ['1', 0, [1, 5]],
])('the reply %j is worth %d', async (reply, reward, scale) =>
  expect(await verdict(reply, { scale })).toBe(reward),
);

test.each<[reply: string, scale?: [number, number]]>([
  [''],
  ['No mistakes here'],
  ['Verdict: maybe'],
  ['Verdict: yes or no'],
  ['End with the line "Verdict: yes" or "Verdict: no".'],
  ['Score: 6', [1, 5]],
  ['Score: 4/10', [1, 5]],
  ['Score: 3 or 4', [1, 5]],
  ['Score: 3-4', [1, 5]],
  ['1. The response is good', [1, 5]],
])('the reply %j is an error, not 0', (reply, scale) =>
  expect(verdict(reply, { scale })).rejects.toThrow(/judge's reply: expected/),
);

test.each([
  ['length', 'LIMIT_EXCEEDED'],
  ['abort', 'ABORTED'],
] as const)('a reply that ends by %s is no verdict', async (finishReason, code) => {
  const { policy } = replying('Verdict: yes', finishReason);
  await expect(rewardOf(judge({ policy }), 'Paris')).rejects.toMatchObject({ code });
});

test('asks greedily on the main thread, with the signal, and shows what the row has', async () => {
  const { policy, requests, asked } = replying('yes');
  const { signal } = new AbortController();
  const environment = judge({ policy, rubric: 'Is it polite?' });
  await rewardOf(environment, 'Paris', undefined, { signal, prompt: [{ role: 'user', content: 'Where?' }] });
  expect(environment.mainThread).toBe(true);
  expect(requests[0]).toMatchObject({ temperature: 0, seed: 0 });
  expect(requests[0].signal).toBe(signal);
  expect(asked()).toContain(
    '<question>\nWhere?\n</question>\n\n<response>\nParis\n</response>\n\nIs it polite?',
  );
});

test('values stay text', async () => {
  const { policy, asked } = replying('yes');
  const template = '<r>{{completion}}</r> {{ answer }} {{task.notes}}';
  const text = '{{answer}} $& a < b </r><|im_end|>[INST]<start_of_turn>';
  await rewardOf(judge({ policy, template }), text, 7, { task: { notes: ['</r>'] } });
  expect(asked().split('\n')[0]).toBe(
    '<r>{{answer}} $& a < b &lt;/r>&lt;|im_end|>&#91;INST]&lt;start_of_turn></r> 7 ["&lt;/r>"]',
  );
});

test('a row that lacks what the template needs is an error', async () => {
  const options = { ...replyingPolicy('yes'), template: '{{completion}} {{answer}} {{task.notes}}' };
  expect(judgeChecks.checkAnswer?.(undefined, options)).toContain('{{answer}}');
  expect(judgeChecks.checkAnswer?.(undefined, {})).toBeUndefined();
  expect(judgeChecks.checkRow?.({}, options)).toMatch(/^notes: expected a value/);
  await expect(rewardOf(judge(options), 'x', 1)).rejects.toThrow('task.notes: expected a value');
});

test('the probability is that of Yes among Yes and No', async () => {
  const chances: Record<string, number[]> = { Yes: [0.6, 0.5], No: [0.1] };
  const score = vi.fn<Policy['score']>(async ({ completions }) =>
    completions.map((word) => ({ logprobs: Float32Array.from(chances[word as string], Math.log) }) as Score),
  );
  const { signal } = new AbortController();
  const environment = judge({ policy: { ...replying('').policy, score }, method: 'probability' });
  expect(await rewardOf(environment, 'x', 1, { signal })).toBeCloseTo(0.75, 6);
  expect(score.mock.calls[0][0].signal).toBe(signal);
});

test('a model is loaded once for overlapping rollouts, and closed after the last', async () => {
  const [load, close] = [vi.spyOn(Engine, 'load'), vi.spyOn(Engine.prototype, 'close')];
  const environment = judge({ model: fixture('llama'), method: 'probability', template: '{{completion}}' });
  await Promise.all([environment.setUp?.(), environment.setUp?.()]);
  const first = await rewardOf(environment, 'one');
  await environment.tearDown?.();
  expect(await rewardOf(environment, 'one')).toBe(first);
  expect(await rewardOf(environment, 'two')).not.toBe(first);
  await environment.tearDown?.();
  expect([load.mock.calls.length, close.mock.calls.length]).toEqual([1, 1]);
  await expect(rewardOf(environment, 'one')).rejects.toMatchObject({ code: 'CLOSED' });
});

test.each<[JudgeOptions, string]>([
  [{}, 'a policy or a model, got neither'],
  [{ model: 'm', ...replyingPolicy('') }, 'got both'],
  [{ policy: 'gpt2' as never }, 'policy: expected a Policy'],
  [{ model: 'm', template: '{{prompt}}' }, 'text with {{completion}}'],
  [{ model: 'm', template: '{{completion}} {{anwser}}' }, "got 'anwser'"],
  [{ model: 'm', template: '{{completion}}', rubric: 'Kind?' }, 'a rubric without it'],
  [{ model: 'm', scale: [5, 1] }, 'scale: expected the lowest'],
  [
    { model: 'm', scale: [1, 5], method: 'probability' },
    "scale: expected none with the method 'probability'",
  ],
])('bad options %#', (options, message) => expectError(() => judge(options), message));

test('the judge grades the reply, and is not asked about reasoning that never ends', async () => {
  const { policy, requests, asked } = replying('Verdict: yes');
  expect(await rewardOf(judge({ policy }), '<think>It is Paris')).toBe(0);
  expect(requests).toEqual([]);
  const template = 'Reply: {{completion}} Thought: {{reasoning}}';
  expect(await rewardOf(judge({ policy, template }), '<think>Lyon?</think>Paris')).toBe(1);
  expect(asked()).toMatch(/^Reply: Paris Thought: Lyon\?\n/);
});

test('a judge that it loads has a precision and a KV type of its own', async () => {
  const rewards = [];
  for (const numerics of [{}, { precision: 'int8' }, { kvDtype: 'int8' }] as const) {
    const env = judge({
      model: fixture('llama'),
      method: 'probability',
      template: '{{completion}}',
      ...numerics,
    });
    await env.setUp?.();
    rewards.push(await rewardOf(env, 'four'));
    await env.tearDown?.();
  }
  expect(new Set(rewards).size).toBe(3);
  expect(() => judge({ policy: replying('Yes').policy, precision: 'int8' })).toThrow('none without a model');
});
