// The list of tasks, and the ways to narrow and order it.
import { haveSignal } from '../../core/passing.js';
import { decimal } from '../../text/format.js';
import type { Sample, Side, Task } from '../run/samples.js';
import { allSamples, outcome, runCount, sampledValues, tasks } from './data.js';
import { element, runKey } from './dom.js';

export type Filter = (sample: Sample, side: Side) => boolean;

/** NaN when there are no values. */
function mean(values: readonly (number | null)[]): number {
  const present = values.filter((value) => value !== null);
  return present.reduce((sum, value) => sum + value, 0) / present.length;
}

const meanReward = (samples: Sample[] = []) => mean(samples.map(({ reward }) => reward));
const gain = ({ sides: [a, b] }: Task) => meanReward(b?.samples) - meanReward(a?.samples);

export function hasSample({ sides }: Task, filter: Filter): boolean {
  return sides.some((side) => side?.samples.some((sample) => filter(sample, side)));
}

const FILTERS: Record<string, Filter> = {
  'all samples': () => true,
  passed: (sample) => outcome(sample) === 'pass',
  failed: (sample) => outcome(sample) === 'fail',
  'groups with signal': (_, { samples }) => haveSignal(samples),
  'groups without signal': (_, { samples }) => !Number.isNaN(meanReward(samples)) && !haveSignal(samples),
  'cut off': ({ finishReason }) => finishReason === 'length',
  errors: ({ error }) => error !== null,
};

/** Keys that sort tasks upwards. NaN goes last. */
const ORDERS: Record<string, (task: Task) => number> = {
  id: () => 0,
  'lowest reward': (task) => meanReward(allSamples(task)),
  'highest reward': (task) => -meanReward(allSamples(task)),
  'most gained by B': (task) => -gain(task),
  'most lost by B': gain,
  longest: (task) => -mean(allSamples(task).map(({ length, text }) => length ?? text.length)),
  'highest entropy': (task) => -mean(allSamples(task).flatMap((sample) => sampledValues(sample, 'entropy'))),
};

/** Those that apply to some task. */
export const filters = new Map(
  Object.entries(FILTERS).filter(([, test]) => tasks.some((task) => hasSample(task, test))),
);
export const orders = new Map(
  Object.entries(ORDERS).filter(([, key]) => tasks.some((task) => !Number.isNaN(key(task)))),
);

/** A match in the task's id or prompt admits all its samples. */
export function searchFor(query: string, task: Task): Filter {
  const wanted = query.trim().toLowerCase();
  const has = (text: string | null) => text?.toLowerCase().includes(wanted) ?? false;
  return ({ text, error, slice, turns }, { prompt }) =>
    [task.id, text, error, slice].some(has) ||
    [...prompt, ...turns, ...turns.flatMap(({ reply }) => reply)].some((each) => has(each.text));
}

/** It is covered by a radio button, which brings the focus, the arrow keys and scrolling. */
export function taskItem(task: Task, onclick: () => void): HTMLElement {
  const prompt = task.sides.find(Boolean)?.prompt.at(-1)?.text.slice(0, 200);
  const rows = task.sides.map((side, i) => {
    const reward = meanReward(side?.samples);
    const dots = side?.samples.map((sample) => element(`span.dot.${outcome(sample)}`));
    const average = element('small', Number.isNaN(reward) ? '–' : decimal(reward));
    return element('div.dots', runCount > 1 && runKey(i), dots, average);
  });
  const button = { type: 'radio', name: 'task', ariaLabel: `${task.id} ${prompt ?? ''}`, onclick };
  const heading = element('p', element('small.task-id', task.id), ' ', prompt);
  return element('div.task', Object.assign(element('input'), button), heading, rows);
}
