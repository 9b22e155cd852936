// The shapes in which logs hold completions: one a row, a list, a preference pair, or a whole conversation.
import { isDeepStrictEqual } from 'node:util';
import { type Cell, type ColumnMap, findCell, finder, missingCell } from '../../data/input/columns.js';
import type { PromptShape } from '../../data/input/prompt-shape.js';
import { isRow, type Row } from '../../data/input/record.js';
import { hashOf, isConversation, toId, toPrompt } from '../../data/input/task.js';
import { CoppiceError } from '../../errors.js';
import type { Message, Prompt } from '../../policy.js';
import { controlLogHint } from '../offline/control-log.js';
import { isAssistant, sharedLength, textOf } from './conversation.js';
import * as cells from './logged-cells.js';
import type { LoggedRow, LoggedSample } from './sample.js';

export interface LogRules {
  map: ColumnMap;
  shape: PromptShape;
  /** A model will read the prompts. Otherwise an id is enough. */
  needsPrompt: boolean;
}

const { column } = cells;
const COMPLETIONS = column('completions', 'responses', 'generations');
const PROMPT_IDS = column('prompt_ids', 'prompt_token_ids');
const COMPLETION_IDS = column('completion_ids', 'response_ids', 'completion_token_ids');
const MASK = column('loss_mask', 'completion_mask', 'response_mask');
const FINISH_REASON = column('finish_reason');
const TOOLS = column('tools');
const PAIR = ['chosen', 'rejected'].map((side) => ({
  reply: finder([side], false),
  score: column(`score_${side}`, `${side}_score`, `${side}_reward`, `${side}_rating`),
}));

/** The cells of one completion. */
type Logged = Partial<
  Record<'reply' | 'ids' | 'mask' | 'finishReason' | 'reward' | 'logprobs' | 'values', Cell>
>;

/** Throws INVALID_INPUT naming the field. The caller adds where the row came from. */
export function readLoggedRow(task: Row, { map, shape, needsPrompt }: LogRules): LoggedRow {
  const required = (role: 'id' | 'prompt' | 'answer' | 'completion') => {
    const cell = findCell(task, role, map);
    if (!cell && map[role] !== undefined) throw missingCell(task, role, map);
    return cell;
  };
  const idCell = required('id');
  const id = idCell && toId(idCell);
  const answer = required('answer')?.value;
  const [promptCell, promptIdsCell, toolsCell] = [required('prompt'), PROMPT_IDS(task), TOOLS(task)];
  const given = promptCell && toPrompt(promptCell);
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
  const samples = (list ?? [all]).map((each) => sampleOf(task, each));
  const opening = pair || !(all.reply || all.ids) ? takeOpening(given, samples) : given;
  if (samples.some(({ text, completionIds }) => text === undefined && !completionIds)) {
    const { code, message } = missingCell(task, 'completion', map);
    throw new CoppiceError(code, message + controlLogHint(task));
  }
  if (!opening && !promptIds && !shape.makesPrompt && (needsPrompt || id === undefined))
    throw missingCell(task, 'prompt', map);

  const prompt = opening || shape.makesPrompt ? shape.apply(opening, task) : undefined;
  const tools = toolsCell && samples.some(({ messages }) => messages) ? cells.toolsIn(toolsCell) : undefined;
  samples.forEach((sample, i) => {
    Object.assign(sample, { answer, prompt, promptIds, tools, item: list && i });
  });

  const taken = [idCell, promptIdsCell, ...Object.values(all), ...(pair ?? []).map(({ reply }) => reply)];
  const rest: Row = {};
  for (const key of Object.keys(task))
    if (!taken.some((cell) => cell?.path.length === 1 && cell.path[0] === key)) rest[key] = task[key];
  if (opening !== given && (promptCell?.path.length ?? 1) === 1)
    rest[promptCell?.path[0] ?? 'prompt'] = opening;
  return { id, group: id ?? hashOf((prompt ?? promptIds) as Prompt), samples, rest };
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
  const isPlural = typeof cell.value === 'string' && cell.path[0] === COMPLETIONS(task)?.path[0];
  if (!isPlural && !Array.isArray(cell.value)) return undefined;
  const items = isPlural ? cells.itemsIn(cell).map(({ value }) => value) : (cell.value as unknown[]);
  if (items.length === 0 && all.reply) throw cells.badCell(cell, 'at least one completion');
  if (items.length === 0 || typeof items[0] === 'number' || isRow(items[0])) return undefined;
  return items.map((_, i) =>
    Object.fromEntries(
      Object.entries(all).map(([name, each]) => [name, cells.itemIn(each, i, items.length)]),
    ),
  );
}

function sampleOf(task: Row, logged: Logged): LoggedSample {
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
    const messages = cells.messagesIn(isRow(reply.value) ? { ...reply, value: [reply.value] } : reply);
    if (!messages.some(isAssistant)) throw cells.badCell(reply, "messages with an assistant's turn");
    setMessages(sample, messages);
  }
  if (mask && sample.completionIds) sample.lossMask = cells.maskIn(mask, sample.completionIds.length);
  return sample;
}

function setMessages(sample: LoggedSample, messages: readonly Message[]): void {
  sample.messages = messages;
  sample.text = textOf(messages.findLast(isAssistant) as Message);
}

/** Where the prompt is part of a conversation, or of both sides of a pair, parts it from the completions. */
function takeOpening(given: Prompt | undefined, samples: LoggedSample[]): Prompt | undefined {
  const [first, second] = samples;
  if (!second) {
    const at = isConversation(given) ? given.findIndex(isAssistant) : -1;
    if (at < 1 || !isConversation(given)) return given;
    setMessages(first, given.slice(at));
    return given.slice(0, at);
  }
  const [a, b] = [first.messages, second.messages];
  if (a && b && !isAssistant(a[0])) {
    const shared = sharedLength<Message>(a, b, isDeepStrictEqual);
    const at = Math.min(shared, a.findLastIndex(isAssistant), b.findLastIndex(isAssistant));
    if (at === 0) return given;
    setMessages(first, a.slice(at));
    setMessages(second, b.slice(at));
    return a.slice(0, at);
  }
  if (given || a || b || !first.text || !second.text) return given;
  // Cut before a space, so that no word is split.
  const at = first.text.slice(0, sharedLength(first.text, second.text)).search(/\s\S*$/);
  if (at < 1) return undefined;
  const opening = first.text.slice(0, at);
  for (const sample of samples) sample.text = sample.text?.slice(at);
  return opening;
}
