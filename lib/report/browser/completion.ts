// A sample's text: shaded tokens where there are any, with the replies between its turns set apart.
import { decimal, signed } from '../../text/format.js';
import type { Message, Sample, Tokens } from './data.js';
import { type Child, element, visible } from './dom.js';
import { type Shading, valueAt } from './shading.js';

const describers = new WeakMap<EventTarget, () => string>();

/** The numbers behind a token's element. */
export function detailsOf(target: EventTarget | null): string | undefined {
  return target ? describers.get(target)?.() : undefined;
}

export function messages(all: readonly Message[]): Child {
  return all.map(({ role, text }) =>
    element('div', { class: 'message' }, role && element('small', {}, role), visible(text)),
  );
}

export function completion(sample: Sample, shading: Shading): Child {
  const { tokens, turns } = sample;
  const text = (start: number, end: number, plain: string) =>
    element('div', { class: 'text' }, tokens ? spans(sample, tokens, start, end, shading) : visible(plain));
  const total = tokens?.ids.length ?? 0;
  if (turns.length === 0) return text(0, total, sample.text);

  const rest = turns[turns.length - 1].replyEnd;
  return [
    tokens && turns[0].start > 0 && text(0, turns[0].start, ''),
    turns.map(({ start, end, replyEnd, reply, reward, text: written }, i) => [
      element('small', {}, `turn ${i + 1}`, reward !== null && `, reward ${decimal(reward)}`),
      text(start, end, written),
      tokens && replyEnd > end
        ? element('div', { class: 'reply' }, text(end, replyEnd, ''))
        : reply.length > 0 && element('div', { class: 'reply text' }, messages(reply)),
    ]),
    rest < total && text(rest, total, ''),
  ];
}

/** Tokens that end inside a character share an element with the one that completes it. */
function spans(sample: Sample, tokens: Tokens, from: number, to: number, shading: Shading): HTMLElement[] {
  const all: HTMLElement[] = [];
  const last = Math.min(to, tokens.ids.length);
  const forkAt = sample.parent === null ? -1 : (sample.forkAt ?? -1);
  for (let start = from, end = from + 1; end <= last; end++) {
    const piece = tokens.pieces[end - 1];
    if (piece === '' && end < last) continue;
    const span = element('span', { class: 'token' }, visible(piece));
    span.classList.toggle('break', piece.startsWith('\n'));
    span.classList.toggle('inherited', end <= forkAt);
    span.classList.toggle('fork', start <= forkAt && forkAt < end);
    if (tokens.sampled[start]) span.style.background = shading.colour(sample, start, end);
    else span.classList.add('given');
    const places = Array.from({ length: end - start }, (_, i) => start + i);
    describers.set(
      span,
      () =>
        `${JSON.stringify(visible(piece))}  ${places.map((at) => describe(sample, tokens, at)).join('  |  ')}`,
    );
    all.push(span);
    start = end;
  }
  return all;
}

function describe(sample: Sample, tokens: Tokens, at: number): string {
  const place = `token ${at}, id ${tokens.ids[at]}`;
  if (!tokens.sampled[at]) return `${place}, not sampled`;
  const [entropy, logprob, advantage] = (['entropy', 'logprob', 'advantage'] as const).map((name) =>
    valueAt(sample, name, at),
  );
  const reference = tokens.refLogprob?.[at] ?? null;
  const figures = [
    entropy !== null && `entropy ${decimal(entropy)}`,
    logprob !== null && `logprob ${decimal(logprob)} (${decimal(100 * Math.exp(logprob))}%)`,
    reference !== null && `reference ${decimal(reference)}`,
    advantage !== null && `advantage ${signed(advantage)}`,
  ];
  return [place, ...figures.filter(Boolean)].join(', ');
}
