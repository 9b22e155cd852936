// The learner's shared-prefix backward pass and its optimizer, against PEFT on the flat batch.
import { join } from 'node:path';
import { fileURLToPath } from 'node:url';
import { expect, test } from 'vitest';
import { objectives, strategies } from '../../lib/index.js';
import { expectClose } from '../expect.js';
import { ids, openLearner, relativeError, sampleEpisodes, warmLearner } from '../learner/support.js';
import { FAMILIES, fixture, readTensors, temporaryFolder } from '../model/support.js';
import { requirePython, runPython } from './python.js';

const SCRIPT = fileURLToPath(new URL('peft_gradients.py', import.meta.url));
const clip = { clipLow: 0.2, clipHigh: 0.2, aggregate: 'sequence-mean' } as const;
const LOSSES = {
  grpo: objectives.grpo({ ...clip, kl: { estimator: 'k3', coefficient: 0.3 }, entropyCoefficient: 0.05 }),
  exact: objectives.grpo({ ...clip, kl: { estimator: 'exact', coefficient: 0.3 } }),
  gspo: objectives.gspo(clip),
  dpo: objectives.dpo({ beta: 0.1 }),
};
const SHAPES = {
  groups: strategies.group({ n: 4 }),
  trees: strategies.treeRl({ chains: 2, forks: 2, branches: 1 }),
};
const OPTIMIZER = {
  learningRate: 3e-3,
  warmupSteps: 2,
  betas: [0.8, 0.95],
  epsilon: 1e-5,
  weightDecay: 0.5,
  maxGradientNorm: 0.05,
} as const;

type Tensors = Record<string, { data: number[] }>;
type Answer = { loss: number; logprobs: number[][]; gradients: Tensors; adapter: Tensors };

function adapterIn(folder: string): Tensors {
  const tensors = Object.entries(readTensors(join(folder, 'adapter_model.safetensors')));
  return Object.fromEntries(
    tensors.map(([name, { data }]) => [name, { data: [...new Float32Array(new Uint8Array(data).buffer)] }]),
  );
}

async function prepare(family: string, shape: keyof typeof SHAPES, loss: keyof typeof LOSSES, steps: number) {
  const model = fixture(family);
  const [reference, adapter] = [temporaryFolder(), temporaryFolder()];
  await (await warmLearner(family)).save(reference);
  // Little enough room that a batch is many micro-batches, and some of them are recomputed.
  const learner = await openLearner(model, {
    ...OPTIMIZER,
    adapter: reference,
    resume: false,
    ...(shape === 'trees' && { activationBytes: 200_000 }),
  });
  // Away from the reference, unless the optimizer is to start as torch's does.
  if (steps === 0)
    await learner.step([{ promptIds: ids(3, 2), completionIds: ids(9, 3) }], objectives.sft(), {
      learningRate: 0.02,
    });
  await learner.save(adapter);
  let episodes = await sampleEpisodes(learner, SHAPES[shape]);
  if (shape === 'groups') episodes.push(...(await sampleEpisodes(learner, SHAPES[shape], 1.3)).slice(0, 4));
  if (loss === 'dpo')
    episodes = episodes.map((episode) => ({ ...episode, reward: null })).slice(0, episodes.length & ~1);
  const result = await learner.gradients(episodes, LOSSES[loss]);
  for (let step = 0; step < steps; step++) await learner.step(episodes, LOSSES[loss]);
  const trained = temporaryFolder();
  await learner.save(trained);
  const plain = JSON.parse(
    JSON.stringify(episodes, (_, value) => (ArrayBuffer.isView(value) ? [...(value as Int32Array)] : value)),
  );
  return {
    name: `${family}, ${shape}, ${loss}`,
    result,
    trained,
    request: { model, adapter, reference, episodes: plain, loss, steps },
  };
}

test('gradients and updates are within 1e-3 of PEFT', async (context) => {
  const python = requirePython(context);
  const cases = [];
  for (const [i, family] of FAMILIES.entries()) {
    cases.push(await prepare(family, 'groups', 'grpo', 3), await prepare(family, 'trees', 'grpo', 0));
    cases.push(
      await prepare(
        family,
        i % 2 ? 'groups' : 'trees',
        (['exact', 'gspo', 'dpo', 'gspo'] as const)[i % 4],
        0,
      ),
    );
  }
  const answers = await runPython<Answer[]>(
    python,
    [SCRIPT],
    cases.map(({ request }) => request),
  );

  for (const [i, { name, result, trained, request }] of cases.entries()) {
    const { loss, logprobs, gradients, adapter } = answers[i];
    const error = relativeError(result.gradients, gradients);
    console.log(
      `${name}: ${error.toExponential(1)}, ${result.recomputedTokens} of ${result.backwardTokens} tokens recomputed`,
    );
    expect(error, name).toBeLessThan(1e-3);
    expectClose([result.loss], [loss], 1e-5);
    for (const [e, own] of logprobs.entries()) expectClose(request.episodes[e].logprobs, own, 1e-3);
    if (request.steps === 0) continue;
    const start = adapterIn(request.adapter);
    const moved = (tensors: Tensors) =>
      Object.fromEntries(
        Object.entries(tensors).map(([key, { data }]) => [
          key,
          { data: data.map((value, at) => value - start[key].data[at]) },
        ]),
      );
    expect(relativeError(moved(adapterIn(trained)), moved(adapter)), name).toBeLessThan(1e-3);
  }
});
