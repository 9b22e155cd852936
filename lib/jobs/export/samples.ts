// The rows of one task as samples: each is judged on its own, and cut down to what the layout needs.

import { createHash } from 'node:crypto';
import { badOptions, CoppiceError } from '../../core/errors.js';
import type { Message } from '../../core/policy.js';
import { numberIn } from '../../data/cells.js';
import { cellNamed } from '../../data/columns.js';
import { keptInput, type RunRow } from '../../data/run/columns.js';
import { sameName } from '../../text/names.js';
import { badInput, type Row } from '../../text/record.js';
import { buildCompletion, hasLostCall, writtenTurns } from './completion.js';
import { type ExportJob, isSft } from './options.js';
import type { PromptReader } from './prompts.js';
import type { TrainerPrompt } from './read-back.js';
import type { Reason } from './tally.js';
import { readVerlTask } from './verl.js';

/** What the samples of one prompt share. With `tokenized`, `prompt` is ids. */
export interface Context {
  prompt: TrainerPrompt['prompt'] | number[];
  tools?: TrainerPrompt['tools'];
  templateArgs?: Record<string, unknown>;
}

export interface Sample {
  sample: number;
  reward: number | null;
  /** Equal for samples that a trainer could not tell apart, given one prompt. */
  identity: string;
  context: Context;
  completion?: string | readonly Message[] | { ids: number[]; mask: number[] };
  verl?: ReturnType<typeof readVerlTask>;
  /** What verl's layouts hold: the prompt, with the completion for SFT. */
  conversation?: { messages: readonly Message[]; tools?: TrainerPrompt['tools'] };
  /** The columns of `keep`. */
  kept: Row;
}

/** JSON data. Its samples hold an index in place of their context, so that a prompt is stored once. */
export interface Group {
  taskId: string;
  /** Of all scored rows, dropped or not. */
  rewards: number[];
  dropped: Reason[];
  contexts: Context[];
  samples: (Omit<Sample, 'context'> & { context: number })[];
}

const TOKEN_LIMITS = ['maxPromptTokens', 'minCompletionTokens', 'maxCompletionTokens', 'maxLength'] as const;

/** Samples with one prompt get one object. */
type Contexts = Map<string, Context | undefined>;

export class SampleReader {
  readonly #job: ExportJob;
  readonly #keepsUnscored: boolean;

  constructor(private readonly prompts: PromptReader) {
    const { job, run } = prompts;
    const isUnrewarded = run.manifest.job === 'rollout' && !run.manifest.sources.env && !job.rewardField;
    this.#job = job;
    this.#keepsUnscored = job.keepUnscored || (isUnrewarded && isSft(job));

    const { columns } = run.manifest;
    const requireColumn = (option: string, column: string, names = columns.map(({ name }) => name)) => {
      if (names.some((name) => sameName(name, column) || sameName(name, column.split('.')[0]))) return;
      throw badOptions(`\`${option}\`: no column '${column}'; ${run.path} has ${names.join(', ')}`);
    };
    for (const column of job.keep ?? []) requireColumn('keep', column);
    if (job.rewardField) requireColumn('rewardField', job.rewardField);
    if (job.groundTruth !== undefined && job.groundTruth !== 'none')
      requireColumn('groundTruth', job.groundTruth, Object.keys(keptInput(columns, {})));
  }

  async readGroup(rows: readonly RunRow[]): Promise<Group> {
    const group: Group = { taskId: rows[0].task_id, rewards: [], dropped: [], contexts: [], samples: [] };
    const seen: Contexts = new Map();
    for (const row of rows) {
      try {
        const reward = this.#readReward(row);
        if (reward !== null) group.rewards.push(reward);
        const sample = this.#findFault(row, reward) ?? (await this.#readSample(row, reward, seen));
        if (typeof sample === 'string') {
          group.dropped.push(sample);
          continue;
        }
        if (!group.contexts.includes(sample.context)) group.contexts.push(sample.context);
        group.samples.push({ ...sample, context: group.contexts.indexOf(sample.context) });
      } catch (cause) {
        if (!(cause instanceof CoppiceError)) throw cause;
        const message = `${this.prompts.run.path}, task '${row.task_id}': ${cause.message}`;
        throw new CoppiceError(cause.code, message, { cause });
      }
    }
    return group;
  }

  #readReward(row: RunRow): number | null {
    if (this.#job.rewardField === undefined) return row.reward;
    const cell = cellNamed(row, this.#job.rewardField);
    return cell && cell.value !== '' ? numberIn(cell) : null;
  }

  #findFault(row: RunRow, reward: number | null): Reason | undefined {
    const job = this.#job;
    const hasFailed = row.error !== null || row.finish_reason === 'error';
    if (job.as === 'verl')
      return row.finish_reason === 'error' && !row.prompt_ids ? 'error' : this.#findLimit(row);
    if (hasFailed && !job.keepErrors) return 'error';
    if (reward === null && !hasFailed && !this.#keepsUnscored) return 'unscored';
    if (row.finish_reason === 'length' && !job.keepTruncated) return 'truncated';
    if (!job.tokenized && hasLostCall(row)) return 'brokenCall';
    if (job.tokenized && !hasFailed) requireIds(row, 'tokenized');
    const isEmpty = job.tokenized
      ? !row.loss_mask.includes(1)
      : writtenTurns(row).every(({ text, tool_calls }) => text.trim() === '' && tool_calls.length === 0);
    return isEmpty ? 'empty' : this.#findLimit(row);
  }

  #findLimit(row: RunRow): Reason | undefined {
    const job = this.#job;
    const limit = TOKEN_LIMITS.find((name) => job[name] !== undefined);
    if (limit) requireIds(row, limit);
    const [prompt, completion] = [row.prompt_ids?.length ?? 0, row.completion_ids.length];
    if (prompt > (job.maxPromptTokens ?? Infinity)) return 'maxPromptTokens';
    if (completion < (job.minCompletionTokens ?? 0)) return 'minCompletionTokens';
    if (completion > (job.maxCompletionTokens ?? Infinity)) return 'maxCompletionTokens';
    if (prompt + completion > (job.maxLength ?? Infinity)) return 'maxLength';
    if (job.maxChars === undefined) return undefined;
    const chars = writtenTurns(row).reduce((sum, { text }) => sum + [...text].length, 0);
    return chars > job.maxChars ? 'maxChars' : undefined;
  }

  async #readSample(row: RunRow, reward: number | null, seen: Contexts): Promise<Sample | Reason> {
    const { prompts } = this;
    const { run, job } = prompts;
    const input = keptInput(run.manifest.columns, row);
    const context = await this.#readContext(row, input, seen);
    if (!context) return 'prompt';
    const kept = (job.keep ?? []).map((name) => [name, cellNamed(row, name)?.value ?? null]);
    const sample = { sample: row.sample, reward, context, kept: Object.fromEntries(kept) };
    if (job.as === 'verl') {
      const verl = readVerlTask(input, prompts);
      if (!verl) return 'groundTruth';
      const conversation = await this.#forVerl(context.prompt as Message[]);
      return { ...sample, identity: '', verl, conversation };
    }
    const completion = job.tokenized
      ? { ids: row.completion_ids, mask: row.loss_mask }
      : await buildCompletion(row, context as TrainerPrompt, prompts);
    const messages = job.as === 'verl-sft' && ([context.prompt, completion].flat() as Message[]);
    const conversation = messages ? await this.#forVerl(messages, context.tools) : undefined;
    return { ...sample, identity: hashContent(row), completion, conversation };
  }

  /** verl's structs would give each tool and call the fields of all the others, so they go into the text if they can. */
  async #forVerl(messages: readonly Message[], tools?: TrainerPrompt['tools']) {
    const hasStructs = tools || messages.some(({ tool_calls }) => tool_calls);
    const plain = hasStructs && (await this.prompts.readBack?.inlined(messages, tools));
    return plain ? { messages: plain } : { messages, tools };
  }

  async #readContext(row: RunRow, input: Row, seen: Contexts): Promise<Context | undefined> {
    const key = row.prompt_ids?.join();
    if (key !== undefined && seen.has(key)) return seen.get(key);
    const { prompts } = this;
    const found = this.#job.tokenized
      ? { prompt: row.prompt_ids as number[] }
      : await prompts.read(row, input);
    const { templateArgs } = prompts;
    const context = found && { ...found, ...(typeof found.prompt[0] === 'object' && { templateArgs }) };
    const name = key ?? JSON.stringify(context);
    if (!seen.has(name)) seen.set(name, context);
    return seen.get(name);
  }
}

function requireIds(row: RunRow, option: string): void {
  if (row.prompt_ids) return;
  const orChars = option === 'tokenized' ? '' : ', or limit the length with `maxChars`';
  const fix = `give it to \`coppice score --model M\`${orChars}`;
  throw badInput(`\`${option}\` needs token ids, and the run has none; ${fix}`);
}

/** Many templates trim a message. A model without a tokenizer has ids and no text. */
function hashContent(row: RunRow): string {
  const turns = writtenTurns(row).map(({ text, tool_calls: calls, messages }, i, all) => [
    text.trim(),
    calls.map(({ name, arguments: args }) => [name, args]),
    i + 1 < all.length && messages,
  ]);
  const content = row.text === '' && !row.turns ? row.completion_ids : turns;
  return createHash('sha256').update(JSON.stringify(content)).digest('base64').slice(0, 22);
}
