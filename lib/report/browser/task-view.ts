// One task: its prompt, its tree and its samples as shaded tokens, in a column for each run.
import { count, decimal, plural, signed } from '../../text/format.js';
import type { Message, Sample, Side, Task, Tokens } from '../run/samples.js';
import { outcome, runCount, valueAt } from './data.js';
import { type Child, element, fill, find, runKey, visible } from './dom.js';
import type { Shading } from './shading.js';
import type { Filter } from './task-list.js';
import { drawTree } from './tree.js';

const details = find('output');

export function taskView(task: Task, admits: Filter, shading: Shading): Child {
  return task.sides.map((side, i) => {
    const heading = element('h3', runCount > 1 && [runKey(i), ' '], `Task ${task.id}`);
    if (!side) return element('div', heading, element('small', 'The page has no rows of this run for it.'));
    const { samples, sampleCount } = side;
    const shown = samples.filter((sample) => admits(sample, side));
    const cards = new Map(shown.map((sample) => [sample, sampleCard(sample, shading)]));
    const isTree = samples.some(({ parent }) => parent !== null);
    const tree = isTree && drawTree(samples, outcome, (sample) => cards.get(sample)?.focus());
    const rest =
      shown.length < sampleCount &&
      element('p.remark', `${count(shown.length)} of its ${plural(sampleCount, 'sample')}.`);
    return element('div', heading, promptBox(side), tree, [...cards.values()], rest);
  });
}

function messages(all: readonly Message[]): Child {
  return all.map(({ role, text }) => element('div.message', role && [element('small', role), ' '], text));
}

function promptBox({ prompt, fullPrompt, answer }: Side): HTMLElement {
  const folded = (title: string, text: string) =>
    element('details', element('summary', title), element('div.text', text));
  return element(
    'div.prompt',
    prompt.length > 0 ? messages(prompt) : element('small', 'The run did not keep the prompt.'),
    answer !== null &&
      (answer.length > 120 ? folded('answer', answer) : messages([{ role: 'answer', text: answer }])),
    fullPrompt !== null && folded('as the model saw it', fullPrompt),
  );
}

function sampleCard(sample: Sample, shading: Shading): HTMLElement {
  const { reward, rewardParts, advantage, answer, length, finishReason, parent, error } = sample;
  const parts = rewardParts.map(({ name, value }) => `${name} ${value === null ? '–' : decimal(value)}`);
  const facts = [
    sample.slice,
    answer !== null && `answer ${answer}`,
    advantage !== null && `advantage ${signed(advantage)}`,
    ...(parts.length > 1 ? parts : []),
    length !== null && plural(length, 'token'),
    finishReason === 'length' ? 'cut off' : finishReason !== 'stop' && finishReason,
    parent !== null && `from #${parent} at token ${sample.forkAt}`,
  ];
  const header = element(
    'header',
    Object.assign(element(`span.dot.${outcome(sample)}`), { role: 'img', ariaLabel: outcome(sample) }),
    element('b', `#${sample.sample}`),
    reward !== null && element('b', `reward ${decimal(reward)}`),
    facts.map((fact) => fact && element('span', fact)),
  );
  const failure = error !== null && element('p.failure', error);
  const card = element('article.sample', header, failure, completion(sample, shading));
  return Object.assign(card, { tabIndex: 0 });
}

/** With the replies between its turns set apart. */
function completion(sample: Sample, shading: Shading): Child {
  const { tokens, turns } = sample;
  const text = (start: number, end: number, plain = '') =>
    element('div.text', tokens ? tokenSpans(sample, tokens, start, end, shading) : plain);
  const total = tokens?.ids.length ?? 0;
  if (turns.length === 0) return text(0, total, sample.text);

  const rest = turns[turns.length - 1].replyEnd;
  return [
    tokens && turns[0].start > 0 && text(0, turns[0].start),
    turns.map(({ start, end, replyEnd, reply, reward, text: written }, i) => [
      element('small', `turn ${i + 1}`, reward !== null && `, reward ${decimal(reward)}`),
      text(start, end, written),
      tokens && replyEnd > end
        ? element('div.reply', text(end, replyEnd))
        : reply.length > 0 && element('div.reply.text', messages(reply)),
    ]),
    rest < total && text(rest, total),
  ];
}

/** Tokens that end inside a character share an element with the one that completes it. */
function tokenSpans(sample: Sample, tokens: Tokens, from: number, to: number, shading: Shading): Child {
  const spans: HTMLElement[] = [];
  const last = Math.min(to, tokens.ids.length);
  const forkAt = sample.parent === null ? -1 : (sample.forkAt ?? -1);
  for (let start = from, end = from + 1; end <= last; end++) {
    const piece = tokens.pieces[end - 1];
    if (piece === '' && end < last) continue;
    const places = Array.from({ length: end - start }, (_, i) => start + i);
    const span = element('span.token', piece);
    span.classList.toggle('break', piece.startsWith('\n'));
    span.classList.toggle('inherited', end <= forkAt);
    span.classList.toggle('fork', places.includes(forkAt));
    if (tokens.sampled[start]) span.style.background = shading.colour(sample, places);
    else span.classList.add('given');
    const describe = () => {
      const numbers = places.map((at) => describeToken(sample, tokens, at)).join('  |  ');
      fill(details, `${JSON.stringify(visible(piece))}  ${numbers}`);
    };
    spans.push(Object.assign(span, { tabIndex: -1, onfocus: describe, onpointerover: describe }));
    start = end;
  }
  return spans;
}

function describeToken(sample: Sample, tokens: Tokens, at: number): string {
  const place = `token ${at}, id ${tokens.ids[at]}`;
  if (!tokens.sampled[at]) return `${place}, not sampled`;
  const [entropy, logprob, reference] = [tokens.entropy, tokens.logprob, tokens.refLogprob].map(
    (all) => all?.[at] ?? null,
  );
  const advantage = valueAt(sample, 'advantage', at);
  const numbers = [
    entropy !== null && `entropy ${decimal(entropy)}`,
    logprob !== null && `logprob ${decimal(logprob)} (${decimal(100 * Math.exp(logprob))}%)`,
    reference !== null && `reference ${decimal(reference)}`,
    advantage !== null && `advantage ${signed(advantage)}`,
  ];
  return [place, ...numbers.filter(Boolean)].join(', ');
}
