// Runs the examples on a tiny model.
import { execFile } from 'node:child_process';
import { fileURLToPath } from 'node:url';
import { promisify } from 'node:util';
import { expect, test, vi } from 'vitest';
import { Engine, type GenerateRequest } from '../lib/index.js';
import { fixture } from './model/support.js';
import { scriptedPolicy } from './rollout/scripted.js';

vi.mock('coppice', () => import('../lib/index.js'));

const root = fileURLToPath(new URL('..', import.meta.url));

test('examples/group.mjs', async () => {
  const args = ['examples/group.mjs', fixture('llama')];
  const { stdout } = await promisify(execFile)(process.execPath, args, { cwd: root });
  expect(stdout).toMatch(/^(".*"\n){8}ratio is exactly 1: true\ntokens prefilled for 4 forks: 1\n$/s);
});

test('examples/agent.ts calls its tool, and is rewarded for the price that it gives', async () => {
  // Random weights call no tool. This policy asks for the axe's price, and repeats what it is told.
  const policy = await scriptedPolicy((context, { turn }) =>
    turn === 0
      ? '<tool_call>{"name": "price", "arguments": {"item": "axe"}}</tool_call>'
      : `It costs ${context.match(/\d+/g)?.at(-1)}.`,
  );
  // The fixture's small vocabulary needs more tokens for a call than the example allows.
  const generate = (request: GenerateRequest) => policy.generate({ ...request, maxTokens: 200 });
  vi.spyOn(Engine, 'load').mockResolvedValue({ ...policy, generate, close() {} } as never);
  const log = vi.spyOn(console, 'log').mockImplementation(() => {});

  await import('../examples/agent.js');

  const output = log.mock.calls.join('\n');
  const samples = [...output.matchAll(/^sample \d: reward (.*), (\d+) of (\d+) tokens to train on$/gm)];
  // 31 answers the first question and not the second. The call itself earns 0.1.
  expect(
    samples
      .map(([, reward]) => reward)
      .sort()
      .join(' '),
  ).toBe('0.1 0.1 0.1 0.1 1.1 1.1 1.1 1.1');
  for (const [, , trained, all] of samples) expect(Number(trained)).toBeLessThan(Number(all));
  expect(output.match(/"role":"tool".*"content":"31"/g)).toHaveLength(8);
});
