// The list of tasks, and the ways to narrow and order it.
import { haveSignal } from '../../core/passing.js';
import { decimal } from '../../text/format.js';
import type { BrowserData, Sample, Side, Task } from './data.js';
import { element, runKey, visible } from './dom.js';
import { mean, meanReward, outcomeOf, sampledValues } from './outcome.js';

export type Filter = (sample: Sample, side: Side) => boolean;

export const samplesOf = ({ sides }: Task): Sample[] => sides.flatMap((side) => side?.samples ?? []);

/** By label: those that some sample meets. */
export function filtersOf({ tasks, passingReward }: BrowserData): Map<string, Filter> {
  const all: [string, Filter][] = [
    ['all samples', () => true],
    ['passed', (sample) => outcomeOf(sample, passingReward) === 'pass'],
    ['failed', (sample) => outcomeOf(sample, passingReward) === 'fail'],
    ['groups with signal', (_, side) => haveSignal(side.samples)],
    ['groups without signal', (_, side) => !Number.isNaN(meanReward(side)) && !haveSignal(side.samples)],
    ['cut off', ({ finishReason }) => finishReason === 'length'],
    ['errors', ({ error }) => error !== null],
  ];
  return new Map(all.filter(([, filter]) => tasks.some((task) => hasSample(task, filter))));
}

export function hasSample({ sides }: Task, filter: Filter): boolean {
  return sides.some((side) => side?.samples.some((sample) => filter(sample, side)));
}

/** A match in the task's id or prompt admits all its samples. */
export function searchFor(query: string, task: Task): Filter {
  const wanted = query.trim().toLowerCase();
  const has = (text: string | null) => text?.toLowerCase().includes(wanted) ?? false;
  return ({ text, error, slice, turns }, { prompt }) =>
    [task.id, text, error, slice].some(has) ||
    [...prompt, ...turns, ...turns.flatMap(({ reply }) => reply)].some((each) => has(each.text));
}

/** By label: a key that sorts tasks upwards, for those that some task has. NaN goes last. */
export function ordersOf({ tasks, runs }: BrowserData): Map<string, (task: Task) => number> {
  const reward = (task: Task) => mean(samplesOf(task).map((sample) => sample.reward));
  const gain = ({ sides }: Task) => (runs.length > 1 ? meanReward(sides[1]) - meanReward(sides[0]) : NaN);
  const all: [string, (task: Task) => number][] = [
    ['id', () => 0],
    ['lowest reward', reward],
    ['highest reward', (task) => -reward(task)],
    ['most gained by B', (task) => -gain(task)],
    ['most lost by B', gain],
    ['longest', (task) => -mean(samplesOf(task).map(({ length, text }) => length ?? text.length))],
    [
      'highest entropy',
      (task) => -mean(samplesOf(task).flatMap((sample) => sampledValues(sample, 'entropy'))),
    ],
  ];
  return new Map(all.filter(([, keyOf]) => tasks.some((task) => !Number.isNaN(keyOf(task)))));
}

export function taskItem({ runs, passingReward }: BrowserData, task: Task, index: number): HTMLElement {
  const prompt = task.sides.find(Boolean)?.prompt.at(-1)?.text ?? '';
  const dots = task.sides.map((side, i) => {
    const reward = meanReward(side);
    return element(
      'div',
      { class: 'dots' },
      runs.length > 1 && runKey(i),
      side?.samples.map((sample) => element('span', { class: `dot ${outcomeOf(sample, passingReward)}` })),
      element('small', {}, Number.isNaN(reward) ? '–' : decimal(reward)),
    );
  });
  return element(
    'div',
    { class: 'task', role: 'option', id: `task-${index}`, 'aria-selected': 'false' },
    element('p', {}, element('small', { class: 'task-id' }, visible(task.id)), visible(prompt.slice(0, 200))),
    dots,
  );
}
