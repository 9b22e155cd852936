// What a learner saves, and the checkpoint merged from it, in transformers and PEFT.
import { fileURLToPath } from 'node:url';
import { expect, test } from 'vitest';
import { mergeAdapter, objectives } from '../../lib/index.js';
import { expectClose } from '../expect.js';
import { ids, openLearner } from '../learner/support.js';
import { FAMILIES, fixture, temporaryFolder } from '../model/support.js';
import { requirePython, runPython } from './python.js';

const SCRIPT = fileURLToPath(new URL('merged_models.py', import.meta.url));
const REAL_MODEL = 'HuggingFaceTB/SmolLM2-135M-Instruct';
const tokens = ids(37, 3);

async function prepare(model: string) {
  const isReal = model === REAL_MODEL;
  const learner = await openLearner(model, {
    rank: isReal ? 4 : 5,
    seed: 0,
    learningRate: isReal ? 1e-3 : 0.02,
  });
  const [prompt, completion] = [tokens.slice(0, 1), tokens.slice(1)];
  await learner.step([{ promptIds: prompt, completionIds: completion }], objectives.sft());
  const adapter = temporaryFolder();
  await learner.save(adapter);
  const [[{ logprobs }], [base]] = await Promise.all(
    [learner, learner.engine].map((policy) => policy.score({ prompt, completions: [completion] })),
  );
  expect(() => expectClose(base.logprobs, logprobs, 0.05)).toThrow();
  await learner.close();

  const merge = async (dtype?: 'bf16' | 'f16') =>
    (await mergeAdapter({ model, adapter, out: temporaryFolder(), dtype })).out;
  const rounded = isReal ? {} : { bfloat16: await merge('bf16'), float16: await merge('f16') };
  return { logprobs, request: { model, adapter, merged: await merge(), rounded, tokens } };
}

test("the merged model, and the base with the adapter, have the learner's logprobs within 1e-3", async (context) => {
  const python = requirePython(context);
  const cases = [];
  for (const model of [...FAMILIES.map(fixture), REAL_MODEL]) cases.push(await prepare(model));
  const answers = await runPython<{ logprobs: Record<string, number[]>; problems: string[] }[]>(
    python,
    [SCRIPT],
    cases.map(({ request }) => request),
  );
  for (const [i, { logprobs, request }] of cases.entries()) {
    expect(answers[i].problems, request.model).toEqual([]);
    for (const loader of ['merged', 'PeftModel', 'AutoPeftModel']) {
      const theirs = answers[i].logprobs[loader];
      const gap = Math.max(...theirs.map((logprob, t) => Math.abs(logprob - logprobs[t])));
      console.log(`${request.model.split('/').at(-1)}, ${loader}: ${gap.toExponential(1)}`);
      expectClose(theirs, logprobs, 1e-3);
    }
  }
});
