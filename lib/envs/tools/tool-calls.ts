// Finds the tool calls in a turn, in one pass. What a call's arguments hold, such as a tag, is only text.

import type { Message } from '../../core/policy.js';
import type { ToolCall } from '../define.js';
import { REASONING_CLOSE, REASONING_OPEN, UNQUOTED_OPEN } from '../reasoning.js';
import { jsonCallsAt, matchAt, mistralCallsAt, type Read, taggedCallsAt, xmlCallsAt } from './notations.js';
import { findTool } from './schema.js';

const TAG = '<tool_call>';
const PYTHON_TAG = '<|python_tag|>';
const MISTRAL_TAG = '[TOOL_CALLS]';
const CALL_MARKS = [TAG, PYTHON_TAG, MISTRAL_TAG, '<function='];
const MARK = new RegExp(
  [
    UNQUOTED_OPEN.source,
    ...[REASONING_CLOSE, ...CALL_MARKS].map((mark) => mark.replace(/[[\]|]/g, '\\$&')),
  ].join('|'),
  'g',
);

interface Span extends Read {
  start: number;
}

/** `tools` are the schemas that the policy was shown, and `turn` makes the ids unique. */
export function parseToolCalls(
  text: string,
  tools: readonly object[],
  turn: number,
  startsInReasoning = false,
): ToolCall[] {
  const calls = spansIn(text, tools, startsInReasoning).flatMap((span) => span.calls);
  return calls.map((call, i) => ({ id: `call_${turn}_${i}`, ...call }));
}

/** A policy writes its calls in the text, and a log has them beside it. */
export function areInText(text: string, calls: readonly ToolCall[]): boolean {
  return calls.length > 0 && spansIn(text, calls, false).length > 0;
}

/** In the form that chat templates take. */
export function assistantMessage(content: string, calls: readonly ToolCall[]): Message {
  const written = calls.map(({ id, name, arguments: given }) => ({
    id,
    type: 'function',
    function: { name, arguments: given },
  }));
  return { role: 'assistant', content, ...(calls.length > 0 && { tool_calls: written }) };
}

/** What is left of a turn that holds calls: all before the first, and any words between and after them. */
export function withoutToolCalls(text: string, startsInReasoning = false): string {
  const spans = spansIn(text, undefined, startsInReasoning);
  const between = spans.map(({ end }, i) => text.slice(end, spans[i + 1]?.start));
  return text.slice(0, spans[0]?.start) + between.join('').trim();
}

/** How much of an unfinished turn `withoutToolCalls` will keep, however it goes on. */
export function lengthBeforeCalls(text: string): number {
  const untagged = /(?:^|(?<=<\/think>))\s*(?:[[{]|$)/.exec(text)?.index;
  const starts = CALL_MARKS.map((mark) => {
    const [whole, last] = [text.indexOf(mark), text.lastIndexOf(mark[0])];
    if (whole >= 0) return whole;
    return last >= 0 && mark.startsWith(text.slice(last)) ? last : text.length;
  });
  return Math.min(untagged ?? text.length, ...starts);
}

/** A call that the policy only thinks about is not made. Without `tools`, every name is a tool's. */
function spansIn(text: string, tools: readonly object[] | undefined, startsInReasoning: boolean): Span[] {
  const afterReasoning = (from: number) => {
    const end = text.indexOf(REASONING_CLOSE, from);
    return end < 0 ? text.length : end + REASONING_CLOSE.length;
  };
  /** Outside the tags, what looks like a call may be an answer, and is a call only if it names a tool. */
  const isTool = (name = '') => name !== '' && (!tools || findTool(name, tools) !== undefined);

  function readAfter(mark: string, at: number): Read | undefined {
    if (text[at] === '`' && text[at - mark.length - 1] === '`') return undefined; // only mentioned
    if (mark === TAG) return taggedCallsAt(text, at, tools);
    if (mark === PYTHON_TAG) return jsonCallsAt(text, at);
    if (mark === MISTRAL_TAG) return mistralCallsAt(text, at);
    const name = matchAt(/[^<>\n]*/y, text, at)?.[0].trim();
    return isTool(name) ? xmlCallsAt(text, at - mark.length, tools) : undefined;
  }

  const spans: Span[] = [];
  let at = startsInReasoning ? afterReasoning(0) : 0;
  for (let startsReply = true; at < text.length; ) {
    const untagged = startsReply && spans.length === 0 ? jsonCallsAt(text, at) : undefined;
    if (untagged?.calls.length && untagged.calls.every(({ name }) => isTool(name))) {
      if (matchAt(/\s*$/y, text, untagged.end)) return [{ start: at, ...untagged }];
    }
    const found = matchAt(MARK, text, at);
    if (!found) break;
    const [mark, start] = [found[0], found.index];
    at = mark === REASONING_OPEN ? afterReasoning(start) : start + mark.length;
    startsReply = mark === REASONING_OPEN || mark === REASONING_CLOSE;
    if (mark === REASONING_CLOSE) spans.length = 0; // all so far was reasoning
    const read = startsReply ? undefined : readAfter(mark, at);
    if (read?.calls.length) spans.push({ start, ...read });
    at = read?.end ?? at;
  }
  return spans;
}
