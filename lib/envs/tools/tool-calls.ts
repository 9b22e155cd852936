// Reads the tool calls out of a turn, in the notations that the supported model families are trained on.
import type { Message } from '../../policy.js';
import type { ToolCall } from '../define.js';

type Parsed = Omit<ToolCall, 'id'>;

const OPENING_TAG = '<tool_call>';
const PYTHON_TAG = '<|python_tag|>';
/** Where a stop string or the token limit took the closing tag, the call runs to the end. */
const TAGGED = /<tool_call>(.*?)(?:<\/tool_call>|(?=<tool_call>)|$)/gs;
const XML_FUNCTION = /^<function=([^>\n]+)>/;
const XML_PARAMETER = /<parameter=([^>\n]+)>\n?(.*?)\n?(?:<\/parameter>|$)/gs;

/** `tools` are the schemas that the policy was shown, and `turn` makes the ids unique. */
export function parseToolCalls(text: string, tools: readonly object[], turn: number): ToolCall[] {
  const spoken = withoutThoughts(text);
  const bodies = Array.from(spoken.matchAll(TAGGED), ([, body]) => body.trim());
  const calls =
    bodies.length > 0
      ? bodies.flatMap((body) => (XML_FUNCTION.test(body) ? fromXml(body, tools) : fromJson(body)))
      : fromBareJson(spoken, tools);
  return calls.map((call, i) => ({ id: `call_${turn}_${i}`, ...call }));
}

/** A policy writes its calls in the text, and a log has them beside it. */
export function areInText(text: string, calls: readonly ToolCall[]): boolean {
  return calls.length > 0 && parseToolCalls(text, calls, 0).length > 0;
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
export function withoutToolCalls(text: string): string {
  const spokenStart = text.length - withoutThoughts(text).length;
  const start = text.indexOf(OPENING_TAG, spokenStart);
  if (start < 0) return text.slice(0, spokenStart); // bare JSON
  return text.slice(0, start) + text.slice(start).replace(TAGGED, '').trim();
}

/** How much of an unfinished turn `withoutToolCalls` will keep, however it goes on. */
export function lengthBeforeCalls(text: string): number {
  const thoughtsEnd = text.indexOf('</think>');
  const mayBeBareJson = (start: number) => {
    const rest = text.slice(start).trimStart();
    return /^[[{]/.test(rest) || PYTHON_TAG.startsWith(rest.slice(0, PYTHON_TAG.length));
  };
  const bare = (thoughtsEnd < 0 ? [0] : [0, thoughtsEnd + '</think>'.length]).find(mayBeBareJson);
  const [tag, last] = [text.indexOf(OPENING_TAG), text.lastIndexOf('<')];
  const unfinishedTag = last >= 0 && OPENING_TAG.startsWith(text.slice(last)) ? last : text.length;
  return Math.min(bare ?? text.length, tag < 0 ? unfinishedTag : tag);
}

/** A call that the policy only thinks about is not made. The template may have written the opening tag. */
function withoutThoughts(text: string): string {
  const isThinking = text.trimStart().startsWith('<think>');
  const end = text.indexOf('</think>');
  if (end < 0) return isThinking ? '' : text;
  const isInsideCall =
    !isThinking && text.lastIndexOf('<tool_call>', end) > text.lastIndexOf('</tool_call>', end);
  return isInsideCall ? text : text.slice(end + '</think>'.length);
}

/** Hermes and Qwen: {"name": ..., "arguments": ...}. Llama says "parameters". */
function fromJson(body: string): Parsed[] {
  try {
    return [JSON.parse(body)].flat().map(fromObject);
  } catch {
    // Not the parser's own words, which change with Node's version and would change the episode.
    return [unreadable('', 'the call is not valid JSON')];
  }
}

function fromObject(call: unknown): Parsed {
  const { name, arguments: given, parameters } = Object(Object(call).function ?? call);
  if (typeof name !== 'string') return unreadable('', 'the call has no "name"');
  const written = given ?? parameters ?? {};
  const args = typeof written === 'string' ? jsonOr(written) : written;
  if (typeof args === 'object' && args !== null && !Array.isArray(args)) return { name, arguments: args };
  return unreadable(name, '"arguments" must be a JSON object');
}

/** Llama 3 has no tags, so an answer in JSON is a call only if it names a tool. */
function fromBareJson(text: string, tools: readonly object[]): Parsed[] {
  const body = text.replace(/^\s*<\|python_tag\|>/, '').trim();
  if (!/^[[{]/.test(body)) return [];
  const calls = fromJson(body);
  return calls.every(({ name }) => schemaOf(name, tools)) ? calls : [];
}

/** Qwen3-Coder: <function=name><parameter=key>value</parameter></function>. Only the schema tells 1 from "1". */
function fromXml(body: string, tools: readonly object[]): Parsed {
  const name = (XML_FUNCTION.exec(body) as RegExpExecArray)[1].trim();
  if (!body.endsWith('</function>')) return unreadable(name, 'the call does not end with </function>');
  const properties = schemaOf(name, tools)?.parameters?.properties;
  const args = Array.from(body.matchAll(XML_PARAMETER), ([, key, value]) => [
    key,
    (properties?.[key]?.type ?? 'string') === 'string' ? value : jsonOr(value),
  ]);
  return { name, arguments: Object.fromEntries(args) };
}

interface FunctionSchema {
  name?: string;
  parameters?: { properties?: Record<string, { type?: unknown } | undefined> };
}

function schemaOf(name: string, tools: readonly object[]): FunctionSchema | undefined {
  const schemas = tools.map((tool) => ('function' in tool ? tool.function : tool) as FunctionSchema | null);
  return schemas.find((schema) => schema?.name === name) ?? undefined;
}

function jsonOr(text: string): unknown {
  try {
    return JSON.parse(text);
  } catch {
    return text;
  }
}

function unreadable(name: string, error: string): Parsed {
  return { name, arguments: {}, error };
}
