// A logged conversation in a chat template, and where the assistant's turns lie in its ids.
// It takes a few renderings, however many turns there are.

import { CoppiceError } from '../../core/errors.js';
import type { Message } from '../../core/policy.js';
import {
  isAssistant,
  messageText,
  readReasoning,
  sharedLength,
  withoutOpening,
} from '../../data/logs/conversation.js';
import { REASONING_CLOSE, REASONING_OPEN } from '../../envs/reasoning.js';
import type { ChatOptions, Tokenizer } from '../../model/tokenizer.js';
import { keepingCalls, MARK, renderWithTools } from '../../rollout/dialogue.js';

export type Span = [start: number, end: number];
type Render = (messages: readonly Message[], addGenerationPrompt?: boolean) => Promise<string>;

/** Stands for an assistant's turn, to learn what a template writes around it. */
const REPLY = { role: 'assistant', content: MARK };

/** Marks the start or the end of a message, by its index. */
const edge = (index: number, side: 'start' | 'end') => `coppice0${side}${index}mark`;
const EDGE = /coppice0(?:start|end)\d+mark/g;

/**
 * The ids are those of the whole conversation, since a template may write a turn differently once others follow it.
 * There is a span for each assistant's turn from `first` on. `closings` are the ids that end a turn.
 */
export async function encodeTurns(
  tokenizer: Tokenizer,
  given: readonly Message[],
  first: number,
  options: ChatOptions,
  closings: ReadonlySet<number | undefined>,
): Promise<{ ids: number[]; spans: Span[] }> {
  const render: Render = (messages, addGenerationPrompt = false) =>
    renderWithTools(tokenizer, messages, { ...options, addGenerationPrompt });
  const messages = await keepingCalls(tokenizer, given, options);
  // Each run of the assistant's turns lies between two other messages, whose text can be marked.
  const runs: Span[] = [];
  for (let at = first; at < messages.length; at++) {
    if (!isAssistant(messages[at])) continue;
    if (runs.at(-1)?.[1] === at) runs[runs.length - 1][1]++;
    else runs.push([at, at + 1]);
  }

  const seams = new Seams(render, messages);
  const withMarks = messages.map(withEdges);
  const whole = await render(withMarks);
  const problem = 'the chat template rewrites the messages, so that their turns cannot be found';
  if (whole.replace(EDGE, '') !== (await render(messages))) throw new CoppiceError('INVALID_PROMPT', problem);
  const marked = await withLastReasoning(whole, render, withMarks, runs[runs.length - 1], seams);
  const edges = new Map<string, number>();
  let removed = 0;
  const text = marked.replace(EDGE, (name, at: number) => {
    edges.set(name, at - removed);
    removed += name.length;
    return '';
  });
  const { ids, ends } = await tokenizer.encodeWithEnds(text);
  const tokenAt = tokenFinder(text, ends);

  const spans: Span[] = [];
  let done = 0;
  for (const [start, end] of runs) {
    const from = start === 0 ? 0 : edges.get(edge(start - 1, 'end'));
    let next = end; // A template may move a system message to the top.
    while (messages[next]?.role === 'system' && !((edges.get(edge(next, 'start')) ?? 0) > (from ?? 0)))
      next++;
    const to = next === messages.length ? text.length : edges.get(edge(next, 'start'));
    if (from === undefined || to === undefined || to < from || from < done)
      throw leftOut('a message, or moves it');
    done = to;

    const region = text.slice(from, to);
    const { cue, before, between, after } = await seams.around(start, end - start > 1, messages[next]);
    let at = region.startsWith(cue) ? cue.length : sharedLength(region, before);
    for (let turn = start; turn < end; turn++) {
      const isLast = turn === end - 1;
      const stop = isLast ? region.length - sharedTail(region.slice(at), after) : region.indexOf(between, at);
      if (stop < 0) throw leftOut("an assistant's turn");
      const [head, tail] = [tokenAt(from + at), tokenAt(from + stop)];
      // A space or a line break may come before the end of the turn.
      let close = ids.slice(tail, tail + 2).findIndex((id) => closings.has(id)) + tail + 1;
      if (isLast && !region.endsWith(after)) {
        // A turn with calls may end in its own way.
        const closing = ids.slice(head, tokenAt(to)).findLastIndex((id) => closings.has(id));
        if (closing >= 0) close = head + closing + 1;
      }
      spans.push([head, close]);
      at = stop + between.length;
    }
  }
  return { ids, spans };
}

function withEdges(message: Message, index: number): Message {
  const { role, content } = message;
  if (isAssistant(message) || typeof content !== 'string' || (role === 'system' && content === ''))
    return message;
  const [lead, said, trail] = splitEnds(content);
  return { ...message, content: lead + edge(index, 'start') + said + edge(index, 'end') + trail };
}

/** Templates look at the ends of a message: they trim white space, and read a wrapping tag or a switch. */
function splitEnds(content: string): [lead: string, said: string, trail: string] {
  const lead = /^\s*(<tool_response>)?/.exec(content)?.[0] ?? '';
  const trimmed = content.slice(lead.length).trimEnd();
  const cue = /(<\/tool_response>|\/no_?think|\/think)$/.exec(trimmed)?.[0] ?? '';
  const said = trimmed.slice(0, trimmed.length - cue.length);
  return [lead, said, content.slice(lead.length + said.length)];
}

/** What a template writes around a reply, learnt once for each kind of message that a reply follows. */
class Seams {
  readonly #known = new Map<string, Promise<Record<'cue' | 'before' | 'between' | 'after', string>>>();

  constructor(
    private readonly render: Render,
    private readonly messages: readonly Message[],
  ) {}

  /** `cue` and `before` start where the text of the message before `at` ends. */
  around(at: number, isRun: boolean, next: Message | undefined) {
    const { role = '', content } = this.messages[at - 1] ?? {};
    const lead = typeof next?.content === 'string' ? splitEnds(next.content)[0] : '';
    const key = [role, typeof content === 'string' && splitEnds(content)[2], isRun, next?.role, lead].join();
    // Some templates take a tool's result only after a call, which the stand-in reply lacks.
    const seams =
      this.#known.get(key) ??
      this.#learn(at, isRun, next, lead).catch((error) => {
        if (!next || next.role === 'user') throw error;
        return this.#learn(at, isRun, { role: 'user' });
      });
    this.#known.set(key, seams);
    return seams;
  }

  async #learn(at: number, isRun: boolean, follower: Message | undefined, lead = '') {
    const opening = this.messages.slice(0, at).map(withEdges);
    const next = follower ? [{ ...follower, content: lead + edge(at, 'start') }] : [];
    const takeTail = (text: string) =>
      (text.split(edge(at - 1, 'end')).at(-1) as string).split(edge(at, 'start'))[0];
    const whole = await this.render([...opening, REPLY, ...(isRun ? [REPLY] : []), ...next]);
    if (follower && !whole.includes(edge(at, 'start'))) throw leftOut('a message');
    const pieces = takeTail(whole).split(MARK);
    if (pieces.length < (isRun ? 3 : 2)) throw leftOut("an assistant's turn");
    const cue = at === 0 ? pieces[0] : takeTail(await this.render(opening, true));
    return { cue, before: pieces[0], between: pieces[1], after: pieces[pieces.length - 1] };
  }
}

/** Some templates drop the reasoning of every turn, and some know of none. The last turn is written out then. */
async function withLastReasoning(
  whole: string,
  render: Render,
  messages: readonly Message[],
  [start, end]: Span,
  seams: Seams,
): Promise<string> {
  const last = messages[end - 1];
  const reasoning = readReasoning(last);
  if (!reasoning) return whole;

  const { reasoning_content, thinking, reasoning: _, ...fields } = last;
  const bare = await render(messages.with(end - 1, { ...fields, content: MARK }));
  const count = (text: string) => text.split(reasoning).length;
  const [head, tail] = bare.split(MARK);
  if (count(whole) > count(bare)) return whole;
  if (tail === undefined) throw leftOut("the reasoning of the assistant's last turn");

  const { cue } = await seams.around(start, end - start > 1, messages[end]);
  const written = messageText(last);
  const opener = new RegExp(String.raw`${REASONING_OPEN}\s*$`).exec(cue)?.[0];
  const empty = new RegExp(String.raw`(${REASONING_OPEN}\s*)?${REASONING_CLOSE}\s*$`);
  return head.replace(empty, '') + (opener ? opener + withoutOpening(written) : written) + tail;
}

function sharedTail(a: string, b: string): number {
  let length = 0;
  while (length < a.length && a.at(-1 - length) === b.at(-1 - length)) length++;
  return length;
}

/** The function counts the tokens that end by a position in `text`. `ends` count code points. */
function tokenFinder(text: string, ends: readonly number[]): (position: number) => number {
  const counts = new Int32Array(text.length + 1);
  let [position, points, count] = [0, 0, 0];
  for (const character of text) {
    position += character.length;
    points++;
    while (ends[count] <= points) count++;
    counts[position] = count;
  }
  return (at) => counts[at] || (at > 0 ? counts[at - 1] : 0);
}

function leftOut(what: string): CoppiceError {
  return new CoppiceError('INVALID_PROMPT', `the chat template leaves out ${what}`);
}
