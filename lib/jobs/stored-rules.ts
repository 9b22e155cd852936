// Folders that were begun under other rules for reading their input. One folder never mixes two.
import { isDeepStrictEqual } from 'node:util';
import type { Message } from '../core/policy.js';
import { type ColumnMap, cellNamed, findCell, isFallback } from '../data/columns.js';
import { readReasoning, withoutOpening } from '../data/logs/conversation.js';
import { findInRows, unlessBad } from '../data/logs/layout.js';
import { isPair } from '../data/logs/logged-row.js';
import type { TaskScan } from '../data/logs/scan.js';
import type { Manifest } from '../data/run/manifest.js';
import { Parts } from '../data/run/parts.js';
import type { DataSource } from '../data/sources/source.js';
import { type PromptShape, ROW_RULES } from '../data/tasks/prompt-shape.js';
import { messagesIn, toolsIn } from '../data/tasks/row-messages.js';
import { findPrompt } from '../data/tasks/task.js';
import { type Plan, runBatches, toBatches } from '../rollout/run-tasks.js';
import type { Strategy } from '../rollout/strategy.js';
import { isMessage } from '../text/messages.js';
import type { Row } from '../text/record.js';
import { type Origin, refuseChanges } from './resume.js';

const PROMPTS_COMPARED = 32;

interface Reading {
  source: DataSource;
  shape: PromptShape;
  kind: 'tasks' | 'log';
  map: ColumnMap;
  limit?: number;
  out: string;
}

/**
 * The settings `limitBy` and `rowRules`. A folder without the latter has version 1, and goes on without it if both
 * versions read its input alike. Otherwise this throws RUN_MISMATCH.
 */
export async function settleInputRules(reading: Reading, stored: (Origin & Partial<Manifest>) | undefined) {
  const { source, out } = reading;
  const limitBy = source.run && reading.limit !== undefined ? 'id' : undefined;
  const rowRules = source.run ? source.run.settings.rowRules : ROW_RULES;
  if (!stored) return { limitBy, rowRules };
  // Other input is refused as such.
  if (stored.sources.data?.fingerprint !== source.fingerprint) return {};
  if (limitBy && !stored.settings.limitBy && (stored.limit ?? stored.settings.limit)) {
    const rule = 'took tasks in the order of their rows, and this version takes the lowest ids (limitBy)';
    refuseChanges(out, [`its \`limit\` on ${source.name} ${rule}`]);
  }
  if (source.run || stored.settings.rowRules !== undefined) return { rowRules };

  const tokenizesReplies = reading.kind === 'log' && (stored.job !== 'score' || stored.chat !== undefined);
  const difference = await findInRows(source, (row, where) => {
    const change = unlessBad(() => findChange(row, reading)) ?? (tokenizesReplies && findReasoning(row));
    return change && `${change} of ${where}`;
  });
  const rules = `the rules for reading rows (rowRules) were version 1, now ${ROW_RULES}`;
  if (difference) refuseChanges(out, [`${rules}, and they differ in ${difference}`]);
  return {};
}

const holdsMessages = (value: unknown) => isMessage([value].flat()[0]);

/** The part of the row that version 1 read otherwise. */
function findChange(row: Row, { shape, map, kind }: Reading): string | undefined {
  const isLog = kind === 'log';
  if (toolsIn(row)) return 'the tools';
  for (const role of ['prompt', 'answer', ...(isLog ? (['completion', 'reward'] as const) : [])] as const) {
    const cell = findCell(row, role, map);
    if (!cell || !isFallback(cell, role, map) || (role === 'prompt' && shape.makesPrompt)) continue;
    if (role !== 'answer' || cell.path[0].toLowerCase() !== 'solution')
      return `the column '${cell.path.join('.')}'`;
  }
  const { prompt } = findPrompt(row, { map, needsPrompt: false });
  if (prompt && shape.addsTo(prompt, row)) return 'the prompt';
  if (isLog && !prompt && isPair(row, map) && !Object.values(row).some(holdsMessages)) return 'the prompt';
  if (isLog && cellNamed(row, 'finish_reasons')) return "the column 'finish_reasons'";
  for (const [name, value] of Object.entries(row)) {
    if (!holdsMessages(value)) continue;
    const given = [value].flat();
    const read = messagesIn({ path: [name], value: given }, row);
    const isRewritten = (each: Message) => each.tool_calls || each.weight === 0 || readReasoning(each);
    if (!isDeepStrictEqual(read, given) || (isLog && read.some(isRewritten))) return 'the messages';
  }
  return undefined;
}

/** Whether the prompt repeats its tag depends on the template, which is not at hand yet. */
function findReasoning(row: Row): string | undefined {
  const opens = (each: unknown) => typeof each === 'string' && withoutOpening(each) !== each;
  return Object.values(row).flat().some(opens) ? 'the reasoning' : undefined;
}

/**
 * A rollout without `rowRules` had its chat template rendered by other rules, which no fingerprint covers. They differ
 * for some templates only, so this makes some of its prompts again and compares their ids. Nothing is sampled.
 */
export async function checkStoredPrompts(out: string, stored: Manifest, scan: TaskScan, plan: Plan) {
  // A strategy may have added to the prompts.
  if (stored.settings.rowRules || stored.sources.strategy) return;
  const known = await readPrompts(new Parts(out, stored));
  async function* tasks() {
    let left = known.size;
    for await (const task of scan.tasks()) {
      if (left === 0) return;
      if (!known.has(task.id)) continue;
      left--;
      yield task;
    }
  }
  const open: Strategy<Row> = async ({ start, append }) => [await append(start(), [])];
  for await (const { task, episodes } of runBatches(toBatches<Row>(tasks(), open), plan)) {
    const [{ promptIds }] = episodes;
    if (!promptIds || isDeepStrictEqual(Array.from(promptIds), known.get(task.id))) continue;
    const change = `the chat template gives task '${task.id}' another prompt`;
    refuseChanges(out, [`${change} than in coppice ${stored.createdWith.coppice}`]);
  }
}

/** By task. Damaged parts are left to the job. */
async function readPrompts(parts: Parts): Promise<Map<string, number[]>> {
  const known = new Map<string, number[]>();
  for (const part of await parts.list()) {
    if (!(await parts.isIntact(part))) continue;
    for await (const { task_id, prompt_ids } of parts.read(part, ['task_id', 'prompt_ids'])) {
      if (prompt_ids) known.set(task_id, prompt_ids);
      if (known.size === PROMPTS_COMPARED) return known;
    }
  }
  return known;
}
