// How what the policy writes becomes actions.

import { invalid } from '../../../core/errors.js';
import { isRow, type Row } from '../../../text/record.js';
import type { ToolCall } from '../../define.js';
import { afterReasoning } from '../../reasoning.js';

export const ACTION_FORMS = ['text', 'json', 'tool', 'mcp'] as const;
export type ActionForm = (typeof ACTION_FORMS)[number];

/** An action, or what to tell the policy since it gave none. */
export type Attempt = Row | string;
export type ActionReader = (turn: {
  text: string;
  startsInReasoning?: boolean;
  toolCalls: ToolCall[];
  task: Row;
}) => Attempt;

export type Dialect =
  | { instructions: string; fromTurn: ActionReader }
  | { instructions: string; tools: object[] | 'listed'; fromCall(call: ToolCall): Attempt };

const TOOL = 'act';

/** `schema` is that of the server's actions. */
export function chooseDialect(
  given: ActionForm | ActionReader | undefined,
  field: string | undefined,
  schema: Row | undefined,
): Dialect {
  if (typeof given === 'function') return { instructions: '', fromTurn: given };
  const fields = Object.keys(schema?.properties ?? {});
  const textField = field ?? soleTextField(schema);
  const isMcp = field === undefined && fields.includes('tool_name') && fields.includes('arguments');

  switch (given ?? (isMcp ? 'mcp' : textField === undefined ? 'json' : 'text')) {
    case 'text':
      if (
        textField === undefined ||
        (schema?.additionalProperties === false && !fields.includes(textField))
      ) {
        throw invalid(
          'field',
          `the field of an action that takes the text, out of [${fields.join(', ')}]`,
          field,
        );
      }
      return { instructions: '', fromTurn: (turn) => ({ [textField]: afterReasoning(turn).trim() }) };
    case 'json':
      return {
        instructions: `Reply with one action, as a JSON object${schema ? ` with this schema: ${JSON.stringify(schema)}` : '.'}`,
        fromTurn: (turn) => lastJsonObject(afterReasoning(turn)) ?? 'expected an action as a JSON object',
      };
    case 'tool': {
      const { description = 'Takes an action.', ...parameters } = schema ?? {
        type: 'object',
        properties: {},
      };
      return {
        instructions: '',
        tools: [toolSchema(TOOL, description, parameters)],
        fromCall: (call) =>
          call.name === TOOL ? call.arguments : `there is no tool '${call.name}'. The tool is: ${TOOL}`,
      };
    }
    case 'mcp':
      return {
        instructions: '',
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

function toolSchema(name: unknown, description: unknown, parameters: unknown): object {
  return { type: 'function', function: { name, description, parameters } };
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
  for (const [start, end] of spans.reverse()) {
    try {
      return JSON.parse(text.slice(start, end));
    } catch {} // braces in prose
  }
  return undefined;
}
