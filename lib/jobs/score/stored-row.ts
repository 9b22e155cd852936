// A run folder as a log. Its ids and masks are the truth.

import { CoppiceError } from '../../core/errors.js';
import type { Message, Prompt } from '../../core/policy.js';
import { findCell } from '../../data/columns.js';
import { filled, floatIn } from '../../data/logs/cells.js';
import { LOGGED_MESSAGES, messagesOf } from '../../data/logs/conversation.js';
import type { LoggedRow, LoggedSample } from '../../data/logs/sample.js';
import { RAW_PROMPT } from '../../data/logs/shared-prompt.js';
import type { KeptColumn } from '../../data/run/columns.js';
import { type RunRow, STANDARD_COLUMNS, TEMPERATURES } from '../../data/run/columns.js';
import type { Manifest } from '../../data/run/manifest.js';
import { refuseMedia, toolsIn } from '../../data/tasks/row-messages.js';
import { type LastTurn, promptOf } from '../../data/tasks/task.js';
import type { Row } from '../../text/record.js';
import { fromStoredTurn } from '../episode-row.js';
import type { LogRules } from './logged-row.js';

const NAMES = [
  ...STANDARD_COLUMNS.map(({ name }) => name),
  TEMPERATURES.name,
  'ref_logprobs',
  'behavior_logprobs',
];

export function storedRowReader(
  run: Manifest,
  { map, shape, needsPrompt }: LogRules,
): (row: Row) => LoggedRow {
  const kept = run.columns.filter((column): column is KeptColumn => 'source' in column);
  // An input's column may have the name of one that scoring adds.
  const own = (name: string) => run.columns.some((column) => column.name === name && !('source' in column));
  const rules = {
    map,
    needsPrompt: false,
    lastTurn: run.settings.lastTurn as LastTurn | undefined,
    isStored: true,
  };
  const hadNoTokenizer = run.job === 'score' && run.chat === undefined;
  const names = NAMES.filter(own);
  const [hasReward, hasLogprobs, hasValues] = ['logged_reward', 'logged_logprobs', 'logged_values'].map(own);

  /** Beside ids, the prompt only informs the reward, and the run need not have kept what its template reads. */
  function shaped(prompt: Prompt | undefined, task: Row, { prompt_ids }: RunRow): Prompt | undefined {
    try {
      return shape.apply(prompt, task);
    } catch (error) {
      if (!prompt_ids) throw error;
      return prompt;
    }
  }

  return (row) => {
    const task: Row = {};
    for (const { name, source } of kept) task[source] = row[name];
    const stored = {} as RunRow;
    for (const name of names) stored[name] = row[name];
    const { prompt, reference } = promptOf(task, rules);
    const sample: LoggedSample = {
      task,
      stored,
      answer: findCell(task, 'answer', map)?.value ?? reference,
      prompt: prompt || shape.makesPrompt ? shaped(prompt, task, stored) : undefined,
      text:
        hadNoTokenizer && stored.text === '' && stored.completion_ids.length > 0 ? undefined : stored.text,
      finishReason: stored.finish_reason === 'length' ? 'length' : 'stop',
      reward:
        stored.reward ??
        (hasReward && stored.error === null ? (row.logged_reward as number) : null) ??
        undefined,
      // The log's own stay, since they are the behaviour policy's, which no later scoring is.
      logprobs: (hasLogprobs ? (row.logged_logprobs as number[] | null) : stored.logprobs) ?? undefined,
      values: (hasValues ? (row.logged_values as number[]) : null) ?? undefined,
    };
    if (task[RAW_PROMPT] === true) sample.isRaw = true;
    if (run.job === 'score' || run.settings.rowRules) sample.tools = toolsIn(task);
    if (map.reward !== undefined) {
      const cell = filled(findCell(task, 'reward', map));
      sample.reward = cell && floatIn(cell);
      stored.reward_parts = null;
    }
    if (stored.prompt_ids) sample.promptIds = stored.prompt_ids;
    if (stored.prompt_ids || stored.completion_ids.length > 0) {
      sample.completionIds = stored.completion_ids;
      sample.lossMask = stored.loss_mask;
    }
    if (!stored.prompt_ids && stored.finish_reason !== 'error') {
      // It was scored without a tokenizer.
      if (!sample.prompt && needsPrompt)
        throw new CoppiceError('INVALID_INPUT', 'the run has neither prompt_ids nor its prompts');
      if (needsPrompt) refuseMedia(sample.prompt, task, !shape.makesPrompt);
      const logged = task[LOGGED_MESSAGES] as Message[] | null | undefined;
      sample.messages = logged ?? (stored.turns ? messagesOf(stored.turns.map(fromStoredTurn)) : undefined);
    }
    return { id: stored.task_id, group: stored.group, samples: [sample], kept: [task] };
  };
}
