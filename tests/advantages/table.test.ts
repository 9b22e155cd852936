// Generic over the table: a new entry is tested here as soon as it exists.
import { describe, expect, test } from 'vitest';
import { ADVANTAGE_NAMES, createEstimator, findEntry, type Need } from '../../lib/advantages/estimator.js';
import { NEEDS } from '../../lib/advantages/inputs.js';
import { advantages, type Policy, rollout, strategies } from '../../lib/index.js';
import { collect } from '../data/scratch.js';
import { expectRefusal, score } from '../score/support.js';
import { LOW_IDS, MODEL, offline, train } from '../train/support.js';

const REWARDS = [0, 1, 0.5, 1, 1, 0];

/** Two groups, with all that a log can hold. */
function logWith(columns: readonly string[]) {
  return REWARDS.map((reward, i) => {
    const perToken = (value: number) => [value, value / 2, value];
    const ids = { prompt_ids: [5, 6 + (i % 2)], completion_ids: [20 + i, 30, 40 + i] };
    const isPerToken = (name: string) => ['planning', 'attention', 'external'].includes(name);
    const own = columns.map((name) => [name, isPerToken(name) ? perToken(1) : 1]);
    const lists = { values: perToken(0.5), logprobs: perToken(-6) };
    return { id: i % 2, ...ids, reward, ...lists, ...Object.fromEntries(own) };
  });
}

async function rolledOut(advantage: (typeof ADVANTAGE_NAMES)[number]) {
  const one = Float32Array.of(0.5);
  const generate = async ({ rngStream }: { rngStream: number }) => [
    {
      tokens: Int32Array.of(90 + 10 * rngStream),
      logprobs: one,
      entropy: one,
      text: '',
      finishReason: 'stop',
    },
  ];
  const policy = { generate } as unknown as Policy;
  const tasks = [{ prompt: 'pick' }];
  const [{ episodes }] = await collect(
    rollout({ policy, tasks, env: LOW_IDS, strategy: strategies.group({ n: 3 }), advantage }),
  );
  return episodes;
}

describe.each(ADVANTAGE_NAMES)('%s', (advantage) => {
  const whyNot = findEntry(advantage)?.notAnEstimator;
  const scored = (columns: readonly string[] = [], needs: readonly Need[] = []) =>
    score(logWith(columns), {
      ...{ advantage, format: 'jsonl', threads: 1 },
      model: needs.includes('logprobs') || needs.includes('entropy') ? MODEL : undefined,
      refModel: needs.includes('ref_logprobs') ? MODEL : undefined,
    });
  const trained = (columns: readonly string[] = []) =>
    train(offline(logWith(columns), { advantage, objective: 'reinforce', steps: 1, 'batch-size': 2 }));

  if (whyNot) {
    test('is only a function, and all three say why', async () => {
      expect(advantages[advantage]).toBeTypeOf('function');
      for (const run of [() => rolledOut(advantage), scored, trained])
        await expectRefusal(run(), 'INVALID_ARGUMENT', `'${advantage}' ${whyNot}`);
    });
    return;
  }

  const { needs, columns, scope } = createEstimator(advantage, {});
  const reasonAmong = (lacking: Need[]) => {
    const need = needs.find((each) => lacking.includes(each));
    return need && NEEDS[need];
  };

  test('runs in a rollout, or is refused for what it declares', async () => {
    const reason =
      reasonAmong(['tracker', 'answers', 'columns', 'logged_values', 'ref_logprobs', 'behavior']) ??
      (scope === 'batch' ? 'over the whole batch' : needs.includes('cuts') && 'strategy: expected');
    if (reason) return expectRefusal(rolledOut(advantage), 'INVALID_ARGUMENT', reason);
    for (const episode of await rolledOut(advantage))
      expect(episode.advantage ?? episode.tokenAdvantages).not.toBeNull();
  });

  test('runs in a scoring job, or is refused for what it declares', async () => {
    const reason = reasonAmong(scope === 'batch' ? ['tracker', 'cuts', 'columns'] : ['tracker', 'cuts']);
    if (reason) return expectRefusal(scored(columns), 'INVALID_ARGUMENT', reason);
    const { rows } = await scored(columns, needs);
    expect(rows.filter((row) => (row.advantage ?? row.token_advantages) !== null)).toHaveLength(
      REWARDS.length,
    );
  });

  test('runs in training, or is refused for what it declares', async () => {
    const reason = reasonAmong(['cuts']);
    if (reason) return expectRefusal(trained(columns), 'INVALID_ARGUMENT', reason);
    expect((await trained(columns)).metrics).toHaveLength(1);
  });
});
