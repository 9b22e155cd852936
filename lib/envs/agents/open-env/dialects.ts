// How the policy's turns become actions, and observations become text for the policy.

import { invalid } from '../../../core/errors.js';
import { isRow, type Row } from '../../../text/record.js';
import type { ToolCall } from '../../define.js';
import { afterReasoning } from '../../reasoning.js';
import { tryParseJson } from '../../rows.js';
import { NO_PARAMETERS, toolSchema } from '../../tools/schema.js';
import type { ActionReader, OpenEnvSettings } from './options.js';

/** An action, or what to tell the policy since it gave none. */
export type Attempt = Row | string;

export type Dialect =
  | { instructions?: string; fromTurn: ActionReader }
  | { instructions?: never; tools: object[] | 'listed'; fromCall(call: ToolCall): Attempt };

const TOOL = 'act';

/** `schema` is that of the server's actions. */
export function chooseDialect({ action: given, field }: OpenEnvSettings, schema: Row | undefined): Dialect {
  if (typeof given === 'function') return { fromTurn: given };
  const fields = Object.keys(schema?.properties ?? {});
  const textField = field ?? soleTextField(schema);
  const isMcp = field === undefined && fields.includes('tool_name') && fields.includes('arguments');

  switch (given ?? (isMcp ? 'mcp' : textField === undefined ? 'json' : 'text')) {
    case 'text': {
      const isKnown = schema?.additionalProperties !== false || fields.includes(textField as string);
      if (textField === undefined || !isKnown) {
        const expected = `the field of an action that takes the text, out of [${fields.join(', ')}]`;
        throw invalid('field', expected, field);
      }
      return { fromTurn: (turn) => ({ [textField]: afterReasoning(turn).trim() }) };
    }
    case 'json':
      return {
        instructions: `Reply with one action, as a JSON object${schema ? ` with this schema: ${JSON.stringify(schema)}` : '.'}`,
        fromTurn: (turn) => lastJsonObject(afterReasoning(turn)) ?? 'expected an action as a JSON object',
      };
    case 'tool': {
      const { description = 'Takes an action.', ...parameters } = schema ?? NO_PARAMETERS;
      return {
        tools: [toolSchema(TOOL, description, parameters)],
        fromCall: (call) =>
          call.name === TOOL ? call.arguments : `there is no tool '${call.name}'. The tool is: ${TOOL}`,
      };
    }
    case 'mcp':
      return {
        tools: 'listed',
        fromCall: (call) => ({ type: 'call_tool', tool_name: call.name, arguments: call.arguments }),
      };
  }
}

/** The tools in an MCP environment's answer to `list_tools`. */
export function listedTools(listing: unknown): object[] {
  if (!Array.isArray(listing) || listing.length === 0 || !listing.every(isRow)) {
    throw invalid('list_tools', "the server's tools", listing, 'INVALID_ENVIRONMENT');
  }
  return listing.map(({ name, description, input_schema }) => toolSchema(name, description, input_schema));
}

/** The only field of an action, if it takes any text. A choice among words is better shown as a schema. */
function soleTextField(schema: Row | undefined): string | undefined {
  const entries = Object.entries(schema?.properties ?? {});
  if (entries.length !== 1) return undefined;
  const [[name, property]] = entries;
  return isRow(property) && property.type === 'string' && !property.enum ? name : undefined;
}

/** The last outermost pair of braces that holds JSON. */
function lastJsonObject(text: string): Row | undefined {
  const open: number[] = [];
  const spans: [start: number, end: number][] = [];
  const token = /[{}]|"(?:[^"\\\n]|\\.)*"?/g;
  for (let match = token.exec(text); match; match = token.exec(text)) {
    if (match[0] === '{') open.push(match.index);
    // Outside braces, a quote is prose.
    else if (open.length === 0) token.lastIndex = match.index + 1;
    else if (match[0] === '}') {
      const start = open.pop() ?? 0;
      while ((spans.at(-1)?.[0] ?? -1) > start) spans.pop();
      spans.push([start, match.index + 1]);
    }
  }
  return spans.map((span) => tryParseJson(text.slice(...span))).findLast(isRow);
}

/** From a function, the names of the fields to show, or nothing for all of them. */
export function chooseWriter(given: OpenEnvSettings['observation']): (observation: Row) => string {
  if (given === undefined) return ({ metadata: _, ...fields }) => toolResult(fields) ?? show(fields);
  if (typeof given === 'function') {
    return (observation) => {
      const text = given(observation);
      if (typeof text === 'string') return text;
      throw invalid("observation's result", 'a string', text, 'INVALID_ENVIRONMENT');
    };
  }
  const names = [given].flat();
  return (observation) => {
    const present = names.filter((name) => Object.hasOwn(observation, name));
    if (present.length === 0)
      throw invalid('observation', `fields out of [${Object.keys(observation).join(', ')}]`, given);
    return show(Object.fromEntries(present.map((name) => [name, observation[name]])));
  };
}

/** A sole text as it is, anything else as JSON. */
function show(fields: Row): string {
  const entries = Object.entries(fields).filter(([, value]) => value !== null);
  if (entries.length === 1 && typeof entries[0][1] === 'string') return entries[0][1];
  return entries.length === 0 ? '' : JSON.stringify(Object.fromEntries(entries));
}

/** What an MCP tool returned, without its wrappings. */
function toolResult({ tool_name, result, error }: Row): string | undefined {
  if (typeof tool_name !== 'string' || result === undefined) return undefined;
  if (isRow(error)) return `Error: ${error.message}`;
  const blocks = isRow(result) && Array.isArray(result.content) ? result.content.filter(isRow) : [];
  if (blocks.length > 0) return blocks.map(({ type, text }) => text ?? `[${type}]`).join('\n');
  return typeof result === 'string' ? result : JSON.stringify(result);
}
