// The ways in which models write a call: as JSON or as XML, bare or inside their tags.

import { isRow } from '../../text/record.js';
import type { ToolCall } from '../define.js';
import { tryParseJson } from '../rows.js';
import { findTool, typedArgument } from './schema.js';

type Parsed = Omit<ToolCall, 'id'>;

export interface Read {
  calls: Parsed[];
  /** Where the text goes on. */
  end: number;
}

/** Deeper arguments could not be copied to a worker or stored. */
const MAX_DEPTH = 64;

/** The pattern must be sticky or global. */
export function matchAt(pattern: RegExp, text: string, at: number): RegExpExecArray | null {
  pattern.lastIndex = at;
  return pattern.exec(text);
}

export function unreadable(name: string, error: string): Parsed {
  return { name, arguments: {}, error };
}

/** One or more of {"name": ..., "arguments": ...}, in a list or a row. Given its `name`, the arguments alone. */
export function jsonCallsAt(text: string, at: number, name?: string): Read | undefined {
  const values: unknown[] = [];
  let end = at;
  for (let json = jsonAt(text, end); json; json = jsonAt(text, end + skipped(/[\s;,]*/y, text, end))) {
    values.push(name === undefined ? json.value : { name, arguments: json.value });
    end = json.end;
  }
  if (values.length === 0) return undefined;
  return { calls: values.flat().map(fromObject), end: end + skipped(/(?:\s*;)?/y, text, end) };
}

function skipped(pattern: RegExp, text: string, at: number): number {
  return matchAt(pattern, text, at)?.[0].length ?? 0;
}

/** An object or a list, after any white space. */
function jsonAt(text: string, at: number): { value: unknown; end: number } | undefined {
  if (!matchAt(/\s*[[{]/y, text, at)) return undefined;
  let depth = 0;
  let isInString = false;
  for (let i = at; i < text.length; i++) {
    const character = text[i];
    if (character === '"') isInString = !isInString;
    else if (isInString) i += character === '\\' ? 1 : 0;
    // Giving up at these keeps a turn full of broken calls from being read once for each.
    else if (character === '<' || character === '\\' || text.startsWith('[TOOL', i)) return undefined;
    else if ('[{'.includes(character) && ++depth > MAX_DEPTH) return undefined;
    else if (']}'.includes(character) && --depth === 0) {
      const value = tryParseJson(text.slice(at, i + 1));
      return value === undefined ? undefined : { value, end: i + 1 };
    }
  }
  return undefined;
}

/** Llama says "parameters". */
function fromObject(call: unknown): Parsed {
  const { name, arguments: given, parameters } = Object(Object(call).function ?? call);
  if (typeof name !== 'string') return unreadable('', 'the call has no "name"');
  const written = given ?? parameters ?? {};
  const json = typeof written === 'string' ? jsonAt(written.trim() || '{}', 0) : undefined;
  const args = json && json.end >= written.trim().length ? json.value : written;
  return isRow(args) ? { name, arguments: args } : unreadable(name, '"arguments" must be a JSON object');
}

/** One or more of <function=name><parameter=key>value</parameter></function>, as Qwen3-Coder writes them. */
export function xmlCallsAt(text: string, at: number, tools: readonly object[] = []): Read | undefined {
  const calls: Parsed[] = [];
  let end = at;
  for (;;) {
    const header = matchAt(/\s*<function=([^<>\n]+)>/y, text, end);
    if (!header) return calls.length > 0 ? { calls, end } : undefined;
    const name = header[1].trim();
    const from = end + header[0].length;
    const body = jsonCallsAt(text, from, name) ?? parametersAt(text, from, name, tools);
    const closing = matchAt(/\s*(?:<\/function>|(?=<\/tool_call>))/y, text, body.end);
    calls.push(closing ? body.calls[0] : unreadable(name, 'the call does not end with </function>'));
    end = body.end + (closing?.[0].length ?? 0);
  }
}

/** A tag ends a value only where the call goes on after it, since the value may mention one. */
const VALUE_END =
  /<\/parameter>(?=\s*(?:<parameter=|<\/function>|<\/tool_call>|$))|(?=<\/function>\s*(?:<\/?tool_call>|<function=|$))|(?=<\/tool_call>\s*(?:<tool_call>|$))|(?=<parameter=([^<>\n]+)>)/g;

function parametersAt(text: string, at: number, name: string, tools: readonly object[]): Read {
  const parameters = findTool(name, tools)?.parameters;
  const args: [string, unknown][] = [];
  let end = at;
  for (;;) {
    const header = matchAt(/\s*<parameter=([^<>\n]+)>(\n?)/y, text, end);
    if (!header) return { calls: [{ name, arguments: Object.fromEntries(args) }], end };
    const from = end + header[0].length;
    /** Without its closing tag, a value runs to the tool's next parameter. In a block, that starts a line. */
    const endsValue = ({ 1: next, index }: RegExpExecArray) =>
      next === undefined ||
      ((header[2] === '' || text[index - 1] === '\n') &&
        (!parameters?.properties || Object.hasOwn(parameters.properties, next.trim())));
    let closing = matchAt(VALUE_END, text, from);
    while (closing && !endsValue(closing)) closing = matchAt(VALUE_END, text, closing.index + 1);
    const key = header[1].trim();
    args.push([key, typedArgument(text.slice(from, closing?.index).replace(/\n$/, ''), key, parameters)]);
    end = closing ? closing.index + closing[0].length : text.length;
  }
}

const CALL_END = /<\/tool_call>|(?=<tool_call>|<\/think>)|$/g;

/** Where a stop string or the token limit took the closing tag, the call runs to the end. */
export function taggedCallsAt(text: string, at: number, tools: readonly object[] | undefined): Read {
  const read = xmlCallsAt(text, at, tools) ?? jsonCallsAt(text, at);
  const closing = read && matchAt(/\s*(?:<\/tool_call>|(?=<tool_call>)|$)/y, text, read.end);
  if (read && closing) return { calls: read.calls, end: read.end + closing[0].length };
  const rest = matchAt(CALL_END, text, read?.end ?? at) as RegExpExecArray;
  const call = unreadable(read?.calls[0]?.name ?? '', read ? 'the call has text after its end' : NOT_JSON);
  return { calls: [call], end: rest.index + rest[0].length };
}

/** Not the parser's own words, which change with Node's version and would change the episode. */
const NOT_JSON = 'the call is not valid JSON';

/** A list in JSON, or name[ARGS]{...}. */
export function mistralCallsAt(text: string, at: number): Read {
  const header = matchAt(/\s*([\w.-]{1,256})(?:\[CALL_ID\]\w{1,64})?(?:\[ARGS\]|(?=\{))/y, text, at);
  const read = jsonCallsAt(text, at + (header?.[0].length ?? 0), header?.[1]);
  return read ?? { calls: [unreadable(header?.[1] ?? '', NOT_JSON)], end: at };
}
