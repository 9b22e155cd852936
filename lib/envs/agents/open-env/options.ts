import * as check from '../../../core/check.js';
import { invalid } from '../../../core/errors.js';
import { isRow, type Row } from '../../../text/record.js';
import { rowField } from '../rows.js';
import { ACTION_FORMS, type ActionForm, type ActionReader } from './actions.js';
import type { ObservationWriter } from './observations.js';

export interface OpenEnvOptions {
  /** Such as http://127.0.0.1:8000. */
  url: string;
  /** The environment variable that holds a bearer token. */
  tokenVariable?: string;
  /** Episodes at once: at most the server's `max_concurrent_envs`. Default 1, as is the server's. */
  connections?: number;
  /** How long to wait for room on a full server. Default 60,000. */
  capacityWaitMs?: number;
  /** Arguments of each reset, beside `seed`, which they may replace. */
  reset?: Row | ((input: { task: Row; seed: number }) => Row);
  /** Fields of the row to add to those arguments. */
  resetFields?: readonly string[];
  /** How the policy gives an action. Default: chosen from the server's schema. */
  action?: ActionForm | ActionReader;
  /** The field of the action that takes the policy's text. Implies `action: 'text'`. */
  field?: string;
  /** The fields of an observation to show, or a function that makes the text. Default: all but `metadata`. */
  observation?: string | readonly string[] | ObservationWriter;
  /** Put before the first observation. Default: for 'json', a request for an action with its schema. */
  instructions?: string;
  /** Taken off for each action that is unreadable or rejected. Default 0. */
  penalty?: number;
  /** Take an exception in the server's `step` for a rejected action. Default false: the episode has an error. */
  tolerateStepErrors?: boolean;
  maxTurns?: number;
  timeoutMs?: number;
}

export const OPTION_NAMES = [
  'url',
  'tokenVariable',
  'connections',
  'capacityWaitMs',
  'reset',
  'resetFields',
  'action',
  'field',
  'observation',
  'instructions',
  'penalty',
  'tolerateStepErrors',
  'maxTurns',
  'timeoutMs',
] as const;

/** With the defaults. The address and `observation` are checked where they are read. */
export function checkOptions(options: OpenEnvOptions) {
  const { connections = 1, capacityWaitMs = 60_000, penalty = 0, tolerateStepErrors = false } = options;
  const { reset, resetFields = [], action, field, instructions } = options;
  check.integer('connections', connections, 1);
  check.finite('capacityWaitMs', capacityWaitMs, 0);
  check.finite('penalty', penalty, 0);
  check.boolean('tolerateStepErrors', tolerateStepErrors);
  if (reset !== undefined && typeof reset !== 'function' && !isRow(reset)) {
    throw invalid('reset', 'an object or a function', reset);
  }
  if (!Array.isArray(resetFields) || !resetFields.every((name) => typeof name === 'string')) {
    throw invalid('resetFields', 'a list of names', resetFields);
  }
  if (action !== undefined && typeof action !== 'function') check.oneOf('action', action, ACTION_FORMS);
  if (field !== undefined) {
    check.string('field', field);
    if (action !== undefined && action !== 'text')
      throw invalid('action', "'text', since field is set", action);
  }
  if (instructions !== undefined) check.string('instructions', instructions);
  return { ...options, connections, capacityWaitMs, penalty };
}

export function resetArguments({ reset = {}, resetFields }: OpenEnvOptions, task: Row, seed: number): Row {
  const given = typeof reset === 'function' ? reset({ task, seed }) : reset;
  if (!isRow(given)) throw invalid("reset's result", 'an object', given, 'INVALID_ENVIRONMENT');
  return { seed, ...given, ...fieldsOf(task, resetFields) };
}

export function fieldsOf(row: Row, names: readonly string[] = []): Row {
  const entries = names.map((name) => [name, rowField(row, name)] as const);
  const missing = entries.find(([, value]) => value === undefined);
  if (missing)
    throw invalid(`field '${missing[0]}'`, 'a value, since resetFields names it', undefined, 'INVALID_INPUT');
  return Object.fromEntries(entries);
}
