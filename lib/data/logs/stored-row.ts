// A run folder as a log. Its ids and masks are the truth.

import type { Message, Prompt } from '../../core/policy.js';
import { badInput, type Row } from '../../text/record.js';
import { findCell } from '../columns.js';
import { hasColumn, type KeptColumn, type RunRow, STANDARD_COLUMNS, TEMPERATURES } from '../run/columns.js';
import type { Manifest } from '../run/manifest.js';
import { refuseMedia, toolsIn } from '../tasks/row-messages.js';
import { findPrompt, type LastTurn } from '../tasks/task.js';
import { filled, floatIn } from './cells.js';
import { fromStoredTurn, LOGGED_MESSAGES, toMessages } from './conversation.js';
import type { LogRules } from './logged-row.js';
import { type LoggedRow, type LoggedSample, SCORE_COLUMNS, type StoredRow } from './sample.js';
import { RAW_PROMPT } from './shared-prompt.js';

const NAMES = [...STANDARD_COLUMNS, TEMPERATURES, ...SCORE_COLUMNS].map(({ name }) => name);

export function storedRowReader(
  run: Manifest,
  { map, shape, needsPrompt }: LogRules,
): (row: Row) => LoggedRow {
  const lastTurn = run.settings.lastTurn as LastTurn | undefined;
  const rules = { map, needsPrompt: false, lastTurn, isStored: true };
  const kept = run.columns.filter((column): column is KeptColumn => 'source' in column);
  const hadNoTokenizer = run.job === 'score' && run.chat === undefined;
  const names = NAMES.filter((name) => hasColumn(run, name));
  const hasLogged = names.includes('logged_logprobs');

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
    const stored = {} as StoredRow;
    for (const name of names) stored[name] = row[name];
    const { prompt, reference } = findPrompt(task, rules);
    const sample: LoggedSample = {
      task,
      stored,
      answer: findCell(task, 'answer', map)?.value ?? reference,
      prompt: prompt || shape.makesPrompt ? shaped(prompt, task, stored) : undefined,
      text:
        hadNoTokenizer && stored.text === '' && stored.completion_ids.length > 0 ? undefined : stored.text,
      finishReason: stored.finish_reason === 'length' ? 'length' : 'stop',
      reward: stored.reward ?? (stored.error === null ? stored.logged_reward : null) ?? undefined,
      // The log's own stay, since they are the behaviour policy's, which no later scoring is.
      logprobs: (hasLogged ? stored.logged_logprobs : stored.logprobs) ?? undefined,
      values: stored.logged_values ?? undefined,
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
      if (!sample.prompt && needsPrompt) throw badInput('the run has neither prompt_ids nor its prompts');
      if (needsPrompt) refuseMedia(sample.prompt, task, !shape.makesPrompt);
      const logged = task[LOGGED_MESSAGES] as Message[] | null | undefined;
      sample.messages = logged ?? (stored.turns ? toMessages(stored.turns.map(fromStoredTurn)) : undefined);
    }
    return { id: stored.task_id, group: stored.group, samples: [sample], kept: [task] };
  };
}
