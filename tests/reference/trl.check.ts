// Losses and gradients against the installed TRL's trainers, under autograd.
import { fileURLToPath } from 'node:url';
import { test } from 'vitest';
import { type Objective, objectives, policyLoss } from '../../lib/index.js';
import { expectClose } from '../expect.js';
import { type Batch, makeBatch, rowsOf, select } from '../objectives/batch.js';
import { expectGradient } from '../objectives/compare.js';
import { requirePython, runPython } from './python.js';

type Pairing = [settings: Record<string, unknown>, objective: Objective];
type Result = { loss: number; gradLogprobs: number[][]; gradEntropy: number[][] };

const { ppo, grpo, dpo } = objectives;
const BNPO = { loss_type: 'bnpo' };
const WITH_KL = { kl: { coefficient: 0.1 } };

const GRPO: Pairing[] = [
  [{ loss_type: 'grpo' }, grpo()],
  [BNPO, ppo()],
  [{ loss_type: 'dr_grpo', max_completion_length: 16 }, objectives.drGrpo({ maxLength: 16 })],
  [{ loss_type: 'dapo', epsilon_high: 0.28 }, objectives.dapo()],
  [{ loss_type: 'cispo', epsilon_high: 5 }, objectives.cispo({ clipLow: 1, clipHigh: 4 })],
  [{ loss_type: 'sapo' }, objectives.sapo()],
  [{ loss_type: 'vespo' }, objectives.vespo()],
  [
    {
      loss_type: 'vespo',
      vllm_importance_sampling_mode: 'token_truncate',
      vllm_importance_sampling_clip_max: 1e9,
    },
    objectives.vespo({ againstSampler: true }),
  ],
  [
    { loss_type: 'luspo', importance_sampling_level: 'sequence' },
    ppo({ level: 'sequence-mean', aggregate: 'sequence-sum' }),
  ],
  [
    { loss_type: 'grpo', importance_sampling_level: 'sequence', epsilon_low: 3e-4, epsilon_high: 4e-4 },
    objectives.gspo(),
  ],
  [{ ...BNPO, importance_sampling_level: 'sequence' }, ppo({ level: 'sequence-mean' })],
  [{ ...BNPO, delta: 3 }, objectives.dualClipPpo()],
  [{ loss_type: 'grpo', beta: 0.1 }, grpo(WITH_KL)],
  ...(['token', 'sequence'] as const).map(
    (level): Pairing => [
      { loss_type: 'grpo', beta: 0.1, use_bias_correction_kl: true, importance_sampling_level: level },
      grpo({
        kl: { coefficient: 0.1, timesRatio: true },
        level: level === 'token' ? level : 'sequence-mean',
      }),
    ],
  ),
  ...(['token', 'sequence'] as const).flatMap((level) =>
    (['truncate', 'mask'] as const).map(
      (mode): Pairing => [
        {
          ...BNPO,
          beta: 0.1,
          vllm_importance_sampling_mode: `${level}_${mode}`,
          vllm_importance_sampling_clip_min: 0.5,
          vllm_importance_sampling_clip_max: 3,
        },
        ppo({
          ...WITH_KL,
          mismatch: { level: level === 'token' ? level : 'sequence-sum', mode, low: 0.5, high: 3 },
        }),
      ],
    ),
  ),
  [
    { ...BNPO, vllm_importance_sampling_mode: 'sequence_mask', vllm_importance_sampling_clip_max: 3 },
    objectives.mis(),
  ],
  [{ ...BNPO, beta: 0.1, off_policy_mask_threshold: 0.1 }, ppo({ ...WITH_KL, offPolicyThreshold: 0.1 })],
  [{ ...BNPO, beta: 0.1, top_entropy_quantile: 0.2 }, objectives.topEntropy(WITH_KL)],
  [{ ...BNPO, entropy_coef: 0.05 }, ppo({ entropyCoefficient: 0.05 })],
  [{ loss_type: 'grpo', entropy_coef: 0.05 }, { terms: [...grpo().terms, { entropy: 0.05 }] }],
];

const DPO: Pairing[] = [0.1, 0.7].flatMap((beta): Pairing[] => [
  ...Object.entries({
    sigmoid: dpo,
    hinge: objectives.hinge,
    ipo: objectives.ipo,
    nca_pair: objectives.nca,
    bco_pair: objectives.bco,
    sppo_hard: objectives.sppo,
    apo_zero: objectives.apoZero,
    apo_down: objectives.apoDown,
  }).map(([type, preset]): Pairing => [{ loss_types: [type], beta }, preset({ beta })]),
  [
    { loss_types: ['robust'], beta, label_smoothing: 0.2 },
    objectives.robustDpo({ beta, labelSmoothing: 0.2 }),
  ],
  [
    { loss_types: ['sigmoid_norm'], beta },
    { terms: [{ over: 'pairs', link: 'logistic', anchor: 'refLogprobs', slope: beta, average: true }] },
  ],
  [
    { loss_types: ['sigmoid', 'sft'], loss_weights: [1, 0.5], beta },
    { terms: [...dpo({ beta }).terms, { tokens: 'chosen', shape: 'log', advantage: 1, scale: 0.5 }] },
  ],
]);

// TRL scores a pair with an empty side, where we skip it, so the last pair stays out.
const PAIRS = select(makeBatch('sequence'), [...Array(16).keys()]);
const CASES = [
  ...(['sequence', 'token'] as const).flatMap((kind) =>
    GRPO.map(([settings, objective]) => ({
      trainer: 'grpo',
      kind,
      batch: makeBatch(kind),
      settings,
      objective,
    })),
  ),
  ...DPO.map(([settings, objective]) => ({
    trainer: 'dpo',
    kind: 'pair',
    batch: PAIRS,
    settings,
    objective,
  })),
];

const layoutOf = (batch: Batch) => Array.from(batch.offsets.subarray(1), (_, index) => rowsOf(batch, index));

function padded(batch: Batch): Record<string, unknown> {
  const layout = layoutOf(batch);
  const width = Math.max(...layout.map((rows) => rows.length));
  const pad = (name: string) =>
    layout.map((rows) =>
      Array.from({ length: width }, (_, i) => (i < rows.length ? batch[name][rows[i]] : 0)),
    );
  const names = ['mask', 'logprobs', 'entropy', 'oldLogprobs', 'refLogprobs', 'samplingLogprobs'];
  return {
    ...Object.fromEntries(names.map((name) => [name, pad(name)])),
    advantages: batch.sequenceAdvantages ? [...batch.sequenceAdvantages] : pad('advantages'),
  };
}

// One Python process serves all cases: importing TRL takes far longer than they do.
let results: Promise<Result[]> | undefined;

for (const [index, { trainer, kind, batch, settings, objective }] of CASES.entries()) {
  test(`${trainer} by ${kind}: ${JSON.stringify(settings)}`, async (context) => {
    results ??= runPython<Result[]>(
      requirePython(context),
      [fileURLToPath(new URL('trl_losses.py', import.meta.url))],
      CASES.map(({ trainer, settings, batch }) => ({ trainer, settings, arrays: padded(batch) })),
    );
    const expected = (await results)[index];
    const actual = policyLoss(batch, objective);
    // TRL rounds a few constants, such as SAPO's temperatures, to float32.
    expectClose([actual.loss], [expected.loss], 1e-6);
    for (const name of ['gradLogprobs', 'gradEntropy'] as const) {
      const packed = layoutOf(batch).flatMap((rows, sequence) =>
        expected[name][sequence].slice(0, rows.length),
      );
      expectGradient(actual[name], packed, 1e-8);
    }
  });
}
