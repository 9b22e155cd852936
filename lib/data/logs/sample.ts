import type { Message, Prompt } from '../../core/policy.js';
import type { Row } from '../../text/record.js';
import type { Column, RunRow } from '../run/columns.js';

/** One logged completion, whatever shape it came in. Plain JSON data. */
export interface LoggedSample {
  /** The whole input row: an environment's `task`. */
  task: Row;
  /** Its place in a row that holds several completions. */
  item?: number;
  answer?: unknown;
  /** After `system`, `promptTemplate` and `fewShot`. */
  prompt?: Prompt;
  /** The prompt is text that the completion goes on from, in no chat template. */
  isRaw?: boolean;
  /** For a model without a chat template, where the row held text that is read as turns. */
  plain?: { prompt: string; text: string | undefined };
  /** The completion, or the last of its turns. Undefined when only ids were logged. */
  text?: string;
  /** The completion as messages, from the assistant's first on. */
  messages?: readonly Message[];
  tools?: readonly object[];
  promptIds?: readonly number[];
  completionIds?: readonly number[];
  lossMask?: readonly number[];
  finishReason: 'stop' | 'length';
  reward?: number;
  logprobs?: readonly number[];
  values?: readonly number[];
  /** What its ids say, if the job read them before any scorer did. `startsInReasoning` is for each turn. */
  decoded?: { startsInReasoning: boolean[]; transcript?: { whole: string; turns: string[] } };
  /** The row of a run folder that this is. */
  stored?: StoredRow;
}

/** With the columns that only some runs have. */
export type StoredRow = RunRow & { logged_reward?: number | null } & {
  [Name in Exclude<ScoreColumn, 'logged_reward'> | 'token_temperatures']?: number[] | null;
};

/** What an input row holds. */
export interface LoggedRow {
  id: string | undefined;
  /** The id, else a hash of the prompt. */
  group: string;
  samples: LoggedSample[];
  /** For each sample: without the cells that the standard columns take over, and with only the prompt of a conversation. */
  kept: Row[];
  /** Its `messages` end in a reply that is no part of the prompt. */
  hasReference?: boolean;
}

/** The unit of work. Plain JSON data. */
export interface LoggedGroup {
  id: string;
  group: string;
  samples: LoggedSample[];
}

/** The columns that a scored run has where they apply, after the standard ones. */
export const SCORE_COLUMNS = [
  { name: 'ref_logprobs', type: 'list<float32>' },
  { name: 'behavior_logprobs', type: 'list<float32>' },
  { name: 'logged_logprobs', type: 'list<float32>' },
  { name: 'logged_values', type: 'list<float32>' },
  { name: 'logged_reward', type: 'float64' },
] as const satisfies Column[];

export type ScoreColumn = (typeof SCORE_COLUMNS)[number]['name'];
