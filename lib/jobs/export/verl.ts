// What verl's RL layout takes from a task's kept columns.

import { basename } from 'node:path';
import { cellNamed, findCell, inferRole } from '../../data/columns.js';
import { replyText, standInAnswer } from '../../data/tasks/task.js';
import { HASHES } from '../../envs/rewards/math/markers.js';
import { badInput, isRow, type Row } from '../../text/record.js';
import type { PromptReader } from './prompts.js';

const FINAL_LINE = new RegExp(String.raw`\n${HASHES} *(\S[^\n]*?)\s*$`);
const WITH_THOUSANDS = /^-?\d{1,3}(,\d{3})+(\.\d+)?$/;

/** Undefined if the task has no answer. An option comes first, then the input's own column. */
export function readVerlTask(input: Row, prompts: PromptReader) {
  const { job, run } = prompts;
  const { data, env } = run.manifest.sources;
  const groundTruth = readGroundTruth(input, job.groundTruth, prompts);
  if (groundTruth === undefined) return undefined;
  const own = (name: string) => cellNamed(input, name)?.value;
  const extraInfo = own('extra_info');
  return {
    data_source: String(job.dataSource ?? own('data_source') ?? basename(data?.name ?? '').split(/[.@:]/)[0]),
    ability: String(job.ability ?? own('ability') ?? basename(env?.name ?? '')),
    reward_model: { style: String(own('reward_model.style') ?? 'rule'), ground_truth: groundTruth },
    extra_info: isRow(extraInfo) ? extraInfo : {},
  };
}

function readGroundTruth(input: Row, column: string | undefined, prompts: PromptReader): unknown {
  if (column === 'none') return '';
  if (column !== undefined) return plain(cellNamed(input, column)?.value);
  if (Object.keys(input).length === 0) {
    const fix = 'run the job again without `keep: none`, or pass `groundTruth: none`';
    throw badInput(`the run kept no answers; ${fix}`);
  }
  // To a rollout without a column of answers, TRL's completion is one. In a log, it is what was judged.
  const isRollout = prompts.run.manifest.job === 'rollout';
  const standsIn = isRollout && !Object.keys(input).some((name) => inferRole(name, prompts.map) === 'answer');
  const answer =
    findCell(input, 'answer', prompts.map)?.value ??
    prompts.given(input).reference ??
    (standsIn ? replyText(standInAnswer(input)?.value) : undefined);
  // GSM8K's answers are whole solutions, and verl compares their last line, without commas, as text.
  const final = typeof answer === 'string' ? FINAL_LINE.exec(answer)?.[1] : undefined;
  if (final === undefined) return plain(answer);
  return WITH_THOUSANDS.test(final) ? final.replaceAll(',', '') : final;
}

/** verl's rewards expect text where a file had a number. Lists and objects stay as they are. */
function plain(value: unknown): unknown {
  return value === undefined || typeof value === 'object' ? value : String(value);
}
