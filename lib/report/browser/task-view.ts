// One task: its prompt, its tree and its samples, in a column for each run.
import { count, decimal, plural, signed } from '../../text/format.js';
import { completion, messages } from './completion.js';
import type { BrowserData, Sample, Side, Task } from './data.js';
import { type Child, element, runKey, visible } from './dom.js';
import { outcomeOf } from './outcome.js';
import type { Shading } from './shading.js';
import { tree } from './tree.js';

export interface ViewOptions {
  shading: Shading;
  /** Whether the search and the filter admit a sample. */
  admits(sample: Sample, side: Side): boolean;
  /** Of the whole view, in pixels. */
  width: number;
}

export function taskView(data: BrowserData, task: Task, options: ViewOptions): Child {
  return task.sides.map((side, i) =>
    element(
      'div',
      {},
      element('h3', {}, data.runs.length > 1 && [runKey(i), ' '], `Task ${visible(task.id)}`),
      side
        ? sideView(data, side, options)
        : element('p', { class: 'empty' }, 'The page has no rows of this run for it.'),
    ),
  );
}

function sideView(
  { passingReward, runs }: BrowserData,
  side: Side,
  { shading, admits, width }: ViewOptions,
): Child {
  const { prompt, fullPrompt, answer, samples, sampleCount } = side;
  const shown = samples.filter((sample) => admits(sample, side));
  const cards = new Map(shown.map((sample) => [sample, sampleCard(sample, passingReward, shading)]));
  const folded = (title: string, text: string) =>
    element('details', {}, element('summary', {}, title), element('div', { class: 'text' }, visible(text)));
  const treeWidth = Math.min(900, Math.max(420, width / runs.length - 32));
  return [
    element(
      'div',
      { class: 'prompt' },
      prompt.length > 0 ? messages(prompt) : element('small', {}, 'The run did not keep the prompt.'),
      answer !== null &&
        (answer.length > 120 ? folded('answer', answer) : messages([{ role: 'answer', text: answer }])),
      fullPrompt !== null && folded('as the model saw it', fullPrompt),
    ),
    samples.some(({ parent }) => parent !== null) &&
      tree(samples, passingReward, treeWidth, (sample) => cards.get(sample)?.focus()),
    [...cards.values()],
    shown.length < sampleCount &&
      element('p', { class: 'remark' }, `${count(shown.length)} of its ${plural(sampleCount, 'sample')}.`),
  ];
}

function sampleCard(sample: Sample, passingReward: number, shading: Shading): HTMLElement {
  const { reward, rewardParts, advantage, answer, length, finishReason, parent, forkAt, slice, error } =
    sample;
  const outcome = outcomeOf(sample, passingReward);
  const facts = [
    slice,
    answer !== null && `answer ${answer}`,
    advantage !== null && `advantage ${signed(advantage)}`,
    ...(rewardParts.length > 1
      ? rewardParts.map(([name, part]) => `${name} ${part === null ? '–' : decimal(part)}`)
      : []),
    length !== null && plural(length, 'token'),
    finishReason === 'length' ? 'cut off' : finishReason !== 'stop' && finishReason,
    parent !== null && `from #${parent} at token ${forkAt}`,
  ];
  return element(
    'article',
    { class: 'sample', tabindex: 0 },
    element(
      'header',
      {},
      element('span', { class: `dot ${outcome}`, role: 'img', 'aria-label': outcome }),
      element('b', {}, `#${sample.sample}`),
      reward !== null && element('b', {}, `reward ${decimal(reward)}`),
      facts.map((fact) => fact && element('span', {}, visible(fact))),
    ),
    error !== null && element('p', { class: 'failure' }, visible(error)),
    completion(sample, shading),
  );
}
