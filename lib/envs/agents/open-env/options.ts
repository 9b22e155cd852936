import { badOptions, invalid } from '../../../core/errors.js';
import * as s from '../../../core/schema.js';
import type { Row } from '../../../text/record.js';
import { isNames } from '../../built-in.js';
import { TIMEOUT_MS, type ToolCall } from '../../define.js';

/** Gives an action, or what to tell the policy since it wrote none. */
export type ActionReader = (turn: {
  text: string;
  startsInReasoning?: boolean;
  toolCalls: ToolCall[];
  task: Row;
}) => Row | string;

const address = s.custom<string>(
  "the server's address, starting with http://, https://, ws:// or wss://",
  (url) => typeof url === 'string' && /^(http|ws)s?:\/\//i.test(url) && URL.canParse(url),
);
const resetArguments = s.union(
  [s.object, s.callback<(input: { task: Row; seed: number }) => Row>()],
  'an object or a function',
);
const actionForm = s.union(
  [s.oneOf(['text', 'json', 'tool', 'mcp']), s.callback<ActionReader>()],
  "one of 'text', 'json', 'tool', 'mcp', or a function",
);
const observationForm = s.custom<string | readonly string[] | ((observation: Row) => string)>(
  "a field's name, a list of them or a function",
  (value) => typeof value === 'function' || isNames(value),
);

export const OPEN_ENV = {
  /** Such as http://127.0.0.1:8000. */
  url: address,
  /** The environment variable that holds a bearer token. */
  tokenVariable: s.optional(s.string),
  /** Episodes at once: at most the server's `max_concurrent_envs`. Default 1, as is the server's. */
  connections: s.optional(s.count, 1),
  /** How long to wait for room on a full server. Default 60,000. */
  capacityWaitMs: s.optional(s.nonNegative, 60_000),
  /** Arguments of each reset, beside `seed`, which they may replace. */
  reset: s.optional(resetArguments),
  /** Fields of the row to add to those arguments. */
  resetFields: s.optional(s.list(s.string, 'a list of names')),
  /** How the policy gives an action. Default: chosen from the server's schema. */
  action: s.optional(actionForm),
  /** The field of the action that takes the policy's text. Implies `action: 'text'`. */
  field: s.optional(s.string),
  /** The fields of an observation to show, or a function that makes the text. Default: all but `metadata`. */
  observation: s.optional(observationForm),
  /** Put before the first observation. Default: for 'json', a request for an action with its schema. */
  instructions: s.optional(s.string),
  /** Taken off for each action that is unreadable or rejected. Default 0. */
  penalty: s.optional(s.nonNegative, 0),
  /** Take an exception in the server's `step` for a rejected action. Default false: the episode has an error. */
  tolerateStepErrors: s.optional(s.boolean, false),
  maxTurns: s.optional(s.count),
  timeoutMs: s.optional(TIMEOUT_MS),
};

export type OpenEnvOptions = s.InputOf<typeof OPEN_ENV>;
export type OpenEnvSettings = s.OutputOf<typeof OPEN_ENV>;

export function checkOpenEnv({ url, field, action = 'text' }: OpenEnvSettings): void {
  const { username, password, search } = new URL(url);
  // A run's manifest records the options, so they must hold no secret. Nor may this message.
  if (username || password || search) {
    throw badOptions('url: expected no user, password or query; for a bearer token, use tokenVariable');
  }
  if (field !== undefined && action !== 'text') throw invalid('action', "'text', since field is set", action);
}
