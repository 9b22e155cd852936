// Sequence classifiers that transformers saved, against transformers.
import { fileURLToPath } from 'node:url';
import { test } from 'vitest';
import { environments } from '../../lib/index.js';
import { expectClose } from '../expect.js';
import { FAMILIES, fixture, temporaryFolder } from '../model/support.js';
import { requirePython, runPython } from './python.js';

const SCRIPT = fileURLToPath(new URL('classifiers.py', import.meta.url));

test('reward models are within 1e-4 of transformers', async (context) => {
  const [prompt, completions] = ['What is 2 + 2?', [' It is 4.', ' It is 5, or «so» I hear.', '']];
  const requests = FAMILIES.map((family, i) => {
    return { model: fixture(family), out: temporaryFolder(), labels: i + 1, prompt, completions };
  });
  const expected = await runPython<number[][]>(requirePython(context), [SCRIPT], requests);
  for (const [i, { out, labels }] of requests.entries()) {
    const env = environments.rewardModel({ model: out, label: labels - 1 });
    await env.setUp?.();
    const rewards = await Promise.all(completions.map((text) => env.reward({ prompt, text } as never)));
    await env.tearDown?.();
    expectClose(rewards.map(Number), expected[i], 1e-4);
  }
});
