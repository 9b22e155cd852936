// The selected tasks, as the page's script takes them, with the text of each token where a tokenizer can be had.
import { CoppiceError, messageOf } from '../../core/errors.js';
import type { RunRow } from '../../data/run/columns.js';
import type { Manifest } from '../../data/run/manifest.js';
import { tokenizerOfRun } from '../../jobs/run-tokenizer.js';
import type { TokenBytes } from '../../model/token-bytes.js';
import { loadTokenizer } from '../../model/tokenizer.js';
import { clipped, valueText } from '../../text/format.js';
import { isRow } from '../../text/record.js';
import type { OpenRun, RunReport } from './read.js';
import type { Selected } from './selection.js';
import { perToken, tokenCount } from './totals.js';

const MAX_TEXT = 200_000;
const MAX_VOCABULARY = 2 ** 21;

export interface PageSamples {
  passingReward: number;
  /** `sides` is by run, and null where the page does not hold that run's rows of the task. */
  tasks: { id: string; sides: (Side | null)[] }[];
  warnings: string[];
}

export type Task = PageSamples['tasks'][number];
export type Side = Awaited<ReturnType<typeof packSide>>;
export type Sample = Side['samples'][number];
export type Tokens = ReturnType<typeof packTokens>;
export type Message = { role: string; text: string };

/** One piece for each id. A character that is split over tokens goes to the last of them. */
type Decoder = (ids: readonly number[]) => string[];

/** `tokenizer` is a folder, in place of each run's own. */
export async function packSamples({ runs }: RunReport, tokenizer?: string): Promise<PageSamples> {
  const tasks = new Map<string, Task>();
  const warnings = new Set<string>();
  for (const [i, { run, selected }] of runs.entries()) {
    const rows = selected.flatMap((each) => each.rows);
    const { decode, problem } = await loadDecoder(run.manifest, rows, tokenizer);
    if (problem)
      warnings.add(`Samples are shown as plain text: ${problem}. Name the model with \`tokenizer\`.`);
    for (const each of selected) {
      const task = tasks.get(each.key) ?? { id: each.rows[0].task_id, sides: runs.map(() => null) };
      tasks.set(each.key, task);
      task.sides[i] = await packSide(each, run, decode);
    }
  }
  return {
    passingReward: runs[0].summary.passingReward,
    tasks: [...tasks.values()].sort((a, b) => a.id.localeCompare(b.id, 'en', { numeric: true })),
    warnings: [...warnings],
  };
}

const toText = (value: unknown, length = MAX_TEXT) =>
  value == null ? null : clipped(valueText(value), length);
const toNumber = (value: unknown) => (Number.isFinite(value) ? (value as number) : null);

async function packSide({ rows, samples }: Selected, run: OpenRun, decode?: Decoder) {
  const promptIds = rows.find(({ prompt_ids }) => prompt_ids)?.prompt_ids;
  const fullPrompt = toText(promptIds && decode?.(promptIds).join(''));
  const prompt = run.cells.find(rows[0], 'prompt');
  const answers = await run.readAnswers?.(rows);
  return {
    prompt: packMessages(prompt ?? fullPrompt),
    /** As the model saw it, chat template included. */
    fullPrompt: prompt === undefined ? null : fullPrompt,
    answer: toText(run.cells.find(rows[0], 'answer')),
    /** In the run. There may be fewer here. */
    sampleCount: samples,
    samples: rows.map((row, i) => ({
      sample: row.sample,
      parent: row.parent,
      forkAt: row.fork_at,
      length: tokenCount(row),
      reward: row.reward,
      rewardParts: Object.entries(row.reward_parts ?? {}).map(([name, value]) => ({
        name,
        value: toNumber(value),
      })),
      advantage: row.advantage,
      finishReason: row.finish_reason,
      error: toText(row.error, 2000),
      answer: toText(answers?.[i], 40),
      /** Its value in the column of `by`. */
      slice: run.byColumn === undefined ? null : toText(row[run.byColumn], 40),
      text: toText(row.text) ?? '',
      turns: Array.isArray(row.turns) ? row.turns.filter(isRow).map(packTurn) : [],
      tokens: decode && row.completion_ids.length > 0 ? packTokens(row, decode) : null,
    })),
  };
}

function packMessages(value: unknown): Message[] {
  if (value == null) return [];
  if (!Array.isArray(value) || !value.every(isRow)) return [{ role: '', text: toText(value) ?? '' }];
  return value.map(({ role, content, ...rest }) => ({
    role: toText(role, 40) ?? '',
    text: toText(content ?? rest) ?? '',
  }));
}

function packTurn(turn: Record<string, unknown>) {
  const [start, end, replyEnd] = [turn.start, turn.end, turn.reply_end].map((at) => toNumber(at) ?? 0);
  const reply = packMessages(turn.messages);
  return { start, end, replyEnd, text: toText(turn.text) ?? '', reply, reward: toNumber(turn.reward) };
}

/** Lists that align with each other. */
function packTokens(row: RunRow, decode: Decoder) {
  const { completion_ids: ids, loss_mask: sampled } = row;
  // The policy may stop inside a character, which the reply's bytes must not complete.
  const starts = [...ids.keys()].filter((at) => at === 0 || sampled[at] !== sampled[at - 1]);
  const pieces = starts.flatMap((start, i) => decode(ids.slice(start, starts[i + 1])));
  const columns = [row.entropy, row.logprobs, row.ref_logprobs, row.token_advantages];
  const rounded = (cell: unknown) => perToken(row, cell)?.map((value) => Math.round(value * 1000) / 1000);
  const [entropy, logprob, refLogprob, advantage] = columns.map((cell) => rounded(cell) ?? null);
  return { ids, pieces, sampled, entropy, logprob, refLogprob, advantage };
}

/** Without a decoder, `problem` says why, unless no row has tokens. */
async function loadDecoder(manifest: Manifest, rows: readonly RunRow[], given?: string) {
  if (rows.every(({ completion_ids }) => completion_ids.length === 0)) return {};
  let highestId = 0;
  for (const row of rows) {
    for (const id of row.completion_ids.concat(row.prompt_ids ?? [])) highestId = Math.max(highestId, id);
  }
  try {
    const folder = given ?? (await tokenizerOfRun(manifest));
    const tokenizer = folder && (await loadTokenizer(folder, Math.min(highestId + 1, MAX_VOCABULARY)));
    if (!tokenizer) return { problem: 'the run names no tokenizer' };
    const decode = createDecoder(tokenizer.tokenBytes());
    return matchesTexts(decode, rows)
      ? { decode }
      : { problem: "the tokenizer does not give the run's texts" };
  } catch (error) {
    if (given !== undefined || !(error instanceof CoppiceError)) throw error;
    return { problem: messageOf(error) };
  }
}

function createDecoder({ bytes, offsets }: TokenBytes): Decoder {
  const decoder = new TextDecoder('utf-8', { ignoreBOM: true });
  const token = (id: number) =>
    id >= 0 && id + 1 < offsets.length ? bytes.subarray(offsets[id], offsets[id + 1]) : undefined;
  return (ids) => ids.map((id, at) => decoder.decode(token(id), { stream: at < ids.length - 1 }));
}

/** Another model's tokenizer takes the ids without complaint. Texts lack special tokens, so some may differ. */
function matchesTexts(decode: Decoder, rows: readonly RunRow[]): boolean {
  const letters = (text: string | null) => (text ?? '').replace(/[^\p{L}\p{N}]/gu, '');
  const checked = rows.filter((row) => row.completion_ids.length > 0 && letters(row.text) !== '');
  const matches = (row: RunRow) =>
    letters(decode(row.completion_ids).join('')).includes(letters(row.text).slice(0, 12));
  return checked.filter(matches).length >= checked.length / 2;
}
