// How an observation becomes text for the policy.

import { invalid } from '../../../core/errors.js';
import { isRow, type Row } from '../../../text/record.js';

export type ObservationWriter = (observation: Row) => string;

/** From a function, the names of the fields to show, or nothing for all of them. */
export function chooseWriter(
  given: ObservationWriter | string | readonly string[] | undefined,
): ObservationWriter {
  if (given === undefined) return ({ metadata: _, ...fields }) => toolResult(fields) ?? show(fields);
  if (typeof given === 'function') {
    return (observation) => {
      const text = given(observation);
      if (typeof text === 'string') return text;
      throw invalid("observation's result", 'a string', text, 'INVALID_ENVIRONMENT');
    };
  }
  const names = [given].flat();
  if (names.length === 0 || !names.every((name) => typeof name === 'string')) {
    throw invalid('observation', "a field's name, a list of them or a function", given);
  }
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
