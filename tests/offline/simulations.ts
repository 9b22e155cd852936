// Logs whose true values are known exactly.
import type { seeded } from '../random.js';

type Random = ReturnType<typeof seeded>;

function draw(random: Random, probabilities: number[]): number {
  let rest = random.uniform();
  let index = 0;
  while (index + 1 < probabilities.length && rest >= probabilities[index]) rest -= probabilities[index++];
  return index;
}

const dot = (a: number[], b: number[]) => a.reduce((sum, value, i) => sum + value * b[i], 0);

/** [context][action]. The model is wrong on purpose. */
const CLICK_RATES = [
  [0.1, 0.5, 0.8],
  [0.6, 0.2, 0.3],
];
const MODEL = CLICK_RATES.map((rates) => rates.map((rate) => 0.7 * rate + 0.25));
const TARGET = [
  [0.1, 0.2, 0.7],
  [0.8, 0.1, 0.1],
];
export const BANDIT_VALUE = (dot(TARGET[0], CLICK_RATES[0]) + dot(TARGET[1], CLICK_RATES[1])) / 2;

/** `rare` is how often the logger takes the action that the target likes best. */
export function banditRows(random: Random, count: number, rare = 0.2) {
  const other = (1 - rare) / 2;
  const behavior = [
    [other, other, rare],
    [rare, other, other],
  ];
  return Array.from({ length: count }, () => {
    const context = random.below(2);
    const action = draw(random, behavior[context]);
    return {
      reward: Number(random.uniform() < CLICK_RATES[context][action]),
      target_prob: TARGET[context][action],
      propensity: behavior[context][action],
      value: dot(TARGET[context], MODEL[context]),
      action_value: MODEL[context][action],
    };
  });
}

export function banditBatch(rows: ReturnType<typeof banditRows>) {
  return {
    logprobs: new Float64Array(rows.map((row) => Math.log(row.target_prob))),
    behaviorLogprobs: new Float64Array(rows.map((row) => Math.log(row.propensity))),
    rewards: new Float64Array(rows.map((row) => row.reward)),
    values: new Float64Array(rows.map((row) => row.value)),
    actionValues: new Float64Array(rows.map((row) => row.action_value)),
  };
}

// A corridor of three cells. A step right pays the cell's number, a step left costs 0.5, and leaving on the
// right ends the episode.
const HORIZON = 6;
export const GAMMA = 0.9;
const RIGHT = { target: 0.7, behavior: 0.55 };
const move = (cell: number, isRight: boolean) =>
  isRight ? { next: cell + 1, reward: cell + 1 } : { next: Math.max(cell - 1, 0), reward: -0.5 };

function actionValue(cell: number, t: number, isRight: boolean): number {
  const { next, reward } = move(cell, isRight);
  return reward + GAMMA * corridorValue(next, t + 1);
}

const known = new Map<number, number>();

/** By dynamic programming. */
export function corridorValue(cell = 0, t = 0): number {
  if (cell === 3 || t === HORIZON) return 0;
  const value =
    known.get(3 * t + cell) ??
    RIGHT.target * actionValue(cell, t, true) + (1 - RIGHT.target) * actionValue(cell, t, false);
  known.set(3 * t + cell, value);
  return value;
}

/** `accuracy` scales the model: at 1 it is exact. */
export function corridorEpisodes(random: Random, count: number, accuracy = 0.7) {
  return Array.from({ length: count }, (_, episode) => {
    const steps = [];
    for (let cell = 0, step = 0; cell < 3 && step < HORIZON; step++) {
      const isRight = random.uniform() < RIGHT.behavior;
      const { next, reward } = move(cell, isRight);
      steps.push({
        episode,
        step,
        reward,
        done: next === 3 || step === HORIZON - 1,
        value: accuracy * corridorValue(cell, step),
        action_value: accuracy * actionValue(cell, step, isRight),
        logprob: Math.log(isRight ? RIGHT.target : 1 - RIGHT.target),
        behavior_logprob: Math.log(isRight ? RIGHT.behavior : 1 - RIGHT.behavior),
      });
      cell = next;
    }
    return steps;
  });
}

export function corridorBatch(episodes: ReturnType<typeof corridorEpisodes>) {
  const steps = ([] as (typeof episodes)[number]).concat(...episodes); // several times faster than flat()
  const offsets = [0];
  for (const episode of episodes) offsets.push(offsets[offsets.length - 1] + episode.length);
  const floats = (of: (step: (typeof steps)[number]) => number) => new Float64Array(steps.map(of));
  return {
    offsets: Int32Array.from(offsets),
    logprobs: floats((step) => step.logprob),
    behaviorLogprobs: floats((step) => step.behavior_logprob),
    rewards: floats((step) => step.reward),
    values: floats((step) => step.value),
    actionValues: floats((step) => step.action_value),
  };
}
