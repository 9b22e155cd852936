// COPPICE_LM_EVAL_MODEL names another model to check, as a hub id or a folder.
import { fileURLToPath } from 'node:url';
import { expect, test, vi } from 'vitest';
import { openCheckpoint } from '../../lib/model/checkpoint.js';
import { expectClose } from '../expect.js';
import { fixture } from '../model/support.js';
import { requirePython, runPython } from '../reference/python.js';
import { startServer } from './support.js';

const SCRIPT = fileURLToPath(new URL('lm_eval_runs.py', import.meta.url));

type Responses = [logLikelihood: number, isGreedy: boolean][];

test("lm-evaluation-harness gets its transformers back end's log-likelihoods from the server", async (context) => {
  const python = requirePython(context);
  const { folder } = await openCheckpoint(process.env.COPPICE_LM_EVAL_MODEL ?? fixture('qwen3'));
  const { url } = await startServer({ model: folder, 'served-model-name': 'm' });
  vi.stubEnv('HF_HUB_OFFLINE', '1');
  const { tokenizer, served, local } = await runPython<{
    tokenizer: string;
    served: Responses;
    local: Responses;
  }>(python, [SCRIPT], { url, model: 'm', folder });
  expect([tokenizer, served.length]).toEqual(['remote', 9]);
  expectClose(
    served.map(([value]) => value),
    local.map(([value]) => value),
    1e-3,
  );
  expect(served.map(([, isGreedy]) => isGreedy)).toEqual(local.map(([, isGreedy]) => isGreedy));
  const largest = Math.max(...served.map(([value], i) => Math.abs(value - local[i][0])));
  await context.annotate(`largest difference: ${largest.toExponential(1)}`);
});
