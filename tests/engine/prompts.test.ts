import { writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { expect, test, vi } from 'vitest';
import { type Prompt, rollout, strategies } from '../../lib/index.js';
import { collect } from '../data/scratch.js';
import { copyOf, expectRefusal, fixture, patchJson } from '../model/support.js';
import { open } from './support.js';

const user = (content: unknown) => [{ role: 'user', content }];

test.each<[string, Prompt]>([
  ['at least one token', []],
  ['prompt[0]', [1.5]],
  ['prompt[1]', [1, 99_999]],
  ['Unknown role', [{ role: 'human', content: 'x' }]],
  ['JSON data', user(1n)],
])('a prompt is refused by itself: %s', async (text, prompt) => {
  const engine = await open(fixture('llama'));
  await expectRefusal(engine.generate({ prompt }), 'INVALID_PROMPT', text);
  await expectRefusal(engine.score({ prompt, completions: [[1]] }), 'INVALID_PROMPT', text);
});

test('so is one that the tokenizer cannot encode, or that the template renders as nothing', async () => {
  const folder = copyOf('llama');
  writeFileSync(join(folder, 'chat_template.jinja'), '{{ messages[0].content }}');
  patchJson(join(folder, 'tokenizer.json'), {
    model: { type: 'WordLevel', vocab: { a: 0 }, unk_token: '?' },
  });
  const engine = await open(folder);
  await expectRefusal(engine.generate({ prompt: 'b' }), 'INVALID_PROMPT', 'cannot encode');
  await expectRefusal(engine.generate({ prompt: user('') }), 'INVALID_PROMPT', 'at least one token');
});

test('what would spoil every prompt still ends a rollout', async () => {
  const policy = await open(fixture('gpt2'));
  const run = (options: object) => collect(rollout({ policy, tasks: [{ prompt: 'a' }], ...options }));
  await expectRefusal(
    run({ sampling: { topP: 2 }, tasks: [{ prompt: [99_999] }] }),
    'INVALID_ARGUMENT',
    'topP',
  );
  await expectRefusal(run({ chat: true }), 'INVALID_ARGUMENT', 'no chat template');
});

test.each([false, true])('a group is tokenized once, with chat: %s', async (chat) => {
  const policy = await open(fixture('llama'));
  const encode = vi.spyOn(policy.tokenizer, 'encode');
  const options = { policy, chat, tasks: [{ prompt: 'a' }], sampling: { maxTokens: 1 } };
  const [{ episodes }] = await collect(rollout({ ...options, strategy: strategies.group({ n: 4 }) }));
  expect(encode).toHaveBeenCalledTimes(1);
  expect(new Set(episodes.map(({ promptIds }) => promptIds?.buffer)).size).toBe(4);

  await collect(rollout(options));
  expect(encode).toHaveBeenCalledTimes(2); // nothing is kept
});

test('concurrent calls share by content, as it was when each was made', async () => {
  const engine = await open(fixture('llama'));
  const idsOf = async (prompt: Prompt) => [
    ...(await engine.generate({ prompt, maxTokens: 0 }))[0].promptTokens,
  ];
  const messages = user('a');
  const calls = [idsOf(messages), idsOf(JSON.stringify(messages))];
  messages[0].content = 'b';
  calls.push(idsOf(messages));
  messages[0].content = 'c';
  expect(await Promise.all(calls)).toEqual([
    await engine.tokenizer.chat(user('a')),
    await engine.tokenizer.encode(JSON.stringify(user('a'))),
    await engine.tokenizer.chat(user('b')),
  ]);
});
