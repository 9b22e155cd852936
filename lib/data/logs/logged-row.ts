// The shapes in which logs hold completions: one a row, a list, a preference pair, or a whole conversation.

import { shortHashOf } from '../../core/hash.js';
import { isConversation } from '../../text/messages.js';
import { badInput, isRow, type Row } from '../../text/record.js';
import { badCell, listIn } from '../cells.js';
import { type Cell, type ColumnMap, findCell, finder, isFallback, missingCell } from '../columns.js';
import type { PromptShape } from '../tasks/prompt-shape.js';
import { messagesIn, refuseMedia, toolsIn } from '../tasks/row-messages.js';
import { findPrompt, toId } from '../tasks/task.js';
import * as cells from './cells.js';
import { fitsTurns, isAssistant, LOGGED_MESSAGES } from './conversation.js';
import type { LoggedRow, LoggedSample } from './sample.js';
import { RAW_PROMPT, setMessages, takeSamplePrompt, takeSharedPrompt } from './shared-prompt.js';

export interface LogRules {
  map: ColumnMap;
  shape: PromptShape;
  /** A model will read the prompts. Otherwise an id is enough. */
  needsPrompt: boolean;
  /** Is added to the complaint about a row without a completion. */
  hint?(row: Row): string;
}

const { column } = cells;
const COMPLETIONS = column('completions', 'responses', 'generations');
const PROMPT_IDS = column('prompt_ids', 'prompt_token_ids');
const COMPLETION_IDS = column('completion_ids', 'response_ids', 'completion_token_ids');
const MASK = column('loss_mask', 'completion_mask', 'response_mask');
const [INPUT_IDS, INPUT_MASK, LABELS] = [column('input_ids'), column('completion_mask'), column('labels')];
const FINISH_REASON = column('finish_reason', 'finish_reasons');
const PAIR = ['chosen', 'rejected'].map((side) => ({
  reply: finder([side, `${side}_response`, `response_${side}`]),
  score: column(`score_${side}`, `${side}_score`, `${side}_reward`, `${side}_rating`, `${side}_avg_rating`),
}));

/** The cells of one completion. */
type Logged = Partial<
  Record<'reply' | 'ids' | 'mask' | 'finishReason' | 'reward' | 'logprobs' | 'values', Cell>
>;

/** Throws INVALID_INPUT naming the field. The caller adds where the row came from. */
export function readLoggedRow(task: Row, { map, shape, needsPrompt, hint }: LogRules): LoggedRow {
  const required = (role: 'id' | 'prompt' | 'answer' | 'completion') => {
    const cell = findCell(task, role, map);
    if (!cell && map[role] !== undefined) throw missingCell(task, role, map);
    return cell;
  };
  const idCell = required('id');
  const id = idCell && toId(idCell);
  const answer = required('answer')?.value;
  const [promptCell, promptIdsCell] = [required('prompt'), PROMPT_IDS(task)];
  const promptIds = promptIdsCell && cells.idsIn(promptIdsCell);

  const all: Logged = {
    reply: required('completion') ?? COMPLETIONS(task),
    ids: COMPLETION_IDS(task),
    mask: MASK(task),
    finishReason: FINISH_REASON(task),
    reward: cells.filled(findCell(task, 'reward', map)),
    logprobs: cells.filled(findCell(task, 'logprobs', map)),
    values: cells.filled(findCell(task, 'values', map)),
  };
  const pair = all.reply || all.ids ? undefined : pairIn(task);
  const list = pair ?? listedIn(all, task);
  const samples = (list ?? [all]).map((each) => readSample(task, each));
  const hasCompletion = Boolean(all.reply || all.ids);
  // As in a rollout, a reply at the end of `messages` is the reference, unless it is all that there is to score.
  const lastTurn = hasCompletion || pair ? 'reference' : 'context';
  const { prompt: given, reference } = findPrompt(task, { map, needsPrompt: false, lastTurn });
  const shared = hasCompletion ? given : takeSharedPrompt(given, samples, shape.allowsChat);
  const prompts = samples.map((sample) => takeSamplePrompt(shared, sample));
  if (samples.some(({ text, completionIds }) => text === undefined && !completionIds))
    throw badInput(missingCell(task, 'completion', map).message + (hint?.(task) ?? ''));
  if (!prompts.every(Boolean) && !promptIds && !shape.makesPrompt && (needsPrompt || id === undefined))
    throw missingCell(task, 'prompt', map);

  // What two texts begin with is no user's message, and the rest of each no reply to it.
  const isRaw = !given && typeof shared === 'string' && shape.allowsChat && shape.isPlain;
  const tools = toolsIn(task);
  samples.forEach((sample, i) => {
    const prompt = prompts[i] || shape.makesPrompt ? shape.apply(prompts[i], task) : undefined;
    if (needsPrompt && !promptIds) refuseMedia(prompt, task, !shape.makesPrompt);
    if (needsPrompt && !sample.completionIds) refuseMedia(sample.messages, task, false);
    const plainText = sample.messages ? undefined : shape.plainText(prompts[i], task, prompt);
    if (plainText) sample.plain = { prompt: plainText, text: sample.text };
    else if (!shape.isPlain) delete sample.plain;
    // The space after a transcript's 'Assistant:' belongs to the label.
    if (isConversation(prompt) && typeof given === 'string' && given.endsWith('\nAssistant:'))
      sample.text = sample.text?.replace(/^ /, '');
    if (isRaw) sample.isRaw = true;
    Object.assign(sample, { answer: answer ?? reference, prompt, promptIds, tools, item: list && i });
  });

  // A label stays under its own name too, for `report --by`.
  const hasLabel = all.reward !== undefined && isFallback(all.reward, 'reward', map);
  const standard = Object.values(hasLabel ? { ...all, reward: undefined } : all);
  const taken = [idCell, promptIdsCell, ...standard, ...(pair ?? []).map(({ reply }) => reply)];
  const rest: Row = {};
  for (const key of Object.keys(task))
    if (!taken.some((cell) => cell?.path.length === 1 && cell.path[0] === key)) rest[key] = task[key];
  if (isRaw) rest[RAW_PROMPT] = true;
  const [name, inner] = promptCell?.path ?? ['prompt'];
  const kept = samples.map(({ messages }, i) => {
    const own = prompts[i] === given || inner ? rest : { ...rest, [name]: prompts[i] };
    return !messages || fitsTurns(messages) ? own : { ...own, [LOGGED_MESSAGES]: messages };
  });
  return { id, group: id ?? hashPrompts(samples), samples, kept, hasReference: reference !== undefined };
}

/** Where the sides of a pair answer different prompts, it belongs with the other rows of neither. */
function hashPrompts(samples: readonly LoggedSample[]): string {
  const hashes = samples.map(({ prompt, promptIds, tools }) =>
    shortHashOf(tools && prompt ? [prompt, tools] : (prompt ?? promptIds)),
  );
  return hashes.every((hash) => hash === hashes[0]) ? hashes[0] : shortHashOf(hashes);
}

/** Whether the row is read as a chosen and a rejected completion. */
export function isPair(task: Row, map: ColumnMap): boolean {
  return !hasCompletionCell(task, map) && pairIn(task) !== undefined;
}

export function hasCompletionCell(task: Row, map: ColumnMap): boolean {
  return (findCell(task, 'completion', map) ?? COMPLETIONS(task) ?? COMPLETION_IDS(task)) !== undefined;
}

/** TRL's preference rows. Without scores, the chosen completion has the reward 1 and the rejected 0. */
function pairIn(task: Row): Logged[] | undefined {
  const sides = PAIR.map(({ reply, score }) => ({ reply: reply(task)[0], reward: score(task) }));
  if (!sides.every(({ reply }) => reply)) return undefined;
  if (sides.every(({ reward }) => reward)) return sides;
  return sides.map(({ reply }, i) => ({ reply, reward: { path: reply.path, value: 1 - i } }));
}

/** Undefined unless the row holds a list of completions. Its other cells then hold lists too. */
function listedIn(all: Logged, task: Row): Logged[] | undefined {
  const cell = all.reply ?? all.ids;
  if (!cell) return undefined;
  const isPlural = cell.path[0] === COMPLETIONS(task)?.path[0];
  if (!Array.isArray(cell.value) && !(isPlural && typeof cell.value === 'string')) return undefined;
  const items = listIn(cell);
  if (items.length === 0 && all.reply) throw badCell(cell, 'at least one completion');
  const areReplies = isPlural && items.every((item) => isRow(item) && item.role === 'assistant');
  if (items.length === 0 || typeof items[0] === 'number' || (isRow(items[0]) && !areReplies))
    return undefined;
  const cellsAt = (i: number) =>
    Object.entries(all).map(([name, each]) => [name, cells.itemIn(each, i, items.length)]);
  return items.map((_, i) => Object.fromEntries(cellsAt(i)));
}

function readSample(task: Row, logged: Logged): LoggedSample {
  const { reply, ids, mask, finishReason, reward, logprobs, values } = logged;
  const sample: LoggedSample = {
    task,
    finishReason:
      finishReason?.value === 'length' || finishReason?.value === 'max_tokens' ? 'length' : 'stop',
    completionIds: ids && cells.idsIn(ids),
    reward: reward && cells.floatIn(reward),
    logprobs: logprobs && cells.logprobsIn(logprobs),
    values: values && cells.floatsIn(values),
  };
  if (reply && typeof reply.value !== 'object') sample.text = String(reply.value);
  else if (reply && typeof (reply.value as unknown[])[0] === 'number')
    sample.completionIds = cells.idsIn(reply);
  else if (reply) {
    const messages = messagesIn(isRow(reply.value) ? { ...reply, value: [reply.value] } : reply, task);
    if (!messages.some(isAssistant)) throw badCell(reply, "messages with an assistant's turn");
    setMessages(sample, messages);
  }
  if (mask && sample.completionIds) sample.lossMask = cells.maskIn(mask, sample.completionIds.length);
  return sample;
}

/** TRL's tokenized rows, which `coppice export --tokenized` writes: one list of ids, and which of them to train on. */
export const isTokenized = (row: Row): boolean => Boolean(INPUT_IDS(row) && (INPUT_MASK(row) ?? LABELS(row)));

/** With the columns of a log: the prompt is what comes before the first token to train on. Other rows pass. */
export function splitTokenized(row: Row): Row {
  const [idsCell, maskCell] = [INPUT_IDS(row), INPUT_MASK(row)];
  const marks = maskCell ?? LABELS(row);
  if (!idsCell || !marks) return row;
  const ids = cells.idsIn(idsCell);
  const bits = maskCell ?? { ...marks, value: listIn(marks).map((label) => Number(Number(label) >= 0)) };
  const mask = cells.maskIn(bits, ids.length);
  const cut = mask.indexOf(1, 1); // nothing predicts the first token
  if (cut < 0) throw badCell(marks, 'a token to train on');
  const { [idsCell.path[0]]: _ids, [marks.path[0]]: _marks, ...rest } = row;
  const completion = { completion_ids: ids.slice(cut), loss_mask: mask.slice(cut) };
  return { ...rest, prompt_ids: ids.slice(0, cut), ...completion };
}
