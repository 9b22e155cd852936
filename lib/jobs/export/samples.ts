// The rows of one task as samples: each is judged on its own, and cut down to what the layout needs.

import { createHash } from 'node:crypto';
import { CoppiceError } from '../../core/errors.js';
import type { Message } from '../../core/policy.js';
import { numberIn } from '../../data/cells.js';
import { cellNamed } from '../../data/columns.js';
import type { RunRow } from '../../data/run/columns.js';
import { inputOf } from '../../data/run/columns.js';
import { flagOf, sameName } from '../../text/names.js';
import type { Row } from '../../text/record.js';
import { completionOf, hasLostCall, turnsOf } from './completion.js';
import { type VerlTask, verlTaskOf } from './ground-truth.js';
import type { ExportJob } from './options.js';
import type { Prompts } from './prompts.js';
import type { Opening } from './read-back.js';
import type { SourceRun } from './source-run.js';
import type { Reason } from './tally.js';

/** What the samples of one prompt share. With --tokenized, `prompt` is ids. */
export interface Context {
  prompt: Opening['prompt'] | number[];
  tools?: Opening['tools'];
  templateArgs?: Record<string, unknown>;
}

export interface Sample {
  sample: number;
  reward: number | null;
  /** Equal for samples that a trainer could not tell apart, given one prompt. */
  identity: string;
  context: Context;
  completion?: string | readonly Message[] | { ids: number[]; mask: number[] };
  verl?: VerlTask;
  /** What verl's layouts hold: the prompt, with the completion for SFT. */
  conversation?: { messages: readonly Message[]; tools?: Opening['tools'] };
  /** The columns of --keep. */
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

export class Samples {
  readonly #keepsUnscored: boolean;

  constructor(
    private readonly run: SourceRun,
    private readonly job: ExportJob,
    private readonly prompts: Prompts,
  ) {
    const isUnrewarded = run.manifest.job === 'rollout' && !run.manifest.sources.env && !job.rewardField;
    this.#keepsUnscored = job.keepUnscored || (isUnrewarded && (job.as === 'sft' || job.as === 'verl-sft'));
    const { columns: stored } = run.manifest;
    const truth = job.groundTruth === undefined || job.groundTruth === 'none' ? [] : [job.groundTruth];
    const ofRun = stored.map(({ name }) => name);
    for (const [flag, columns, names] of [
      ['--keep', job.keep ?? [], ofRun],
      ['--reward-field', job.rewardField ? [job.rewardField] : [], ofRun],
      ['--ground-truth', truth, Object.keys(inputOf(stored, {}))],
    ] as const) {
      const has = (column: string) =>
        names.some((name) => sameName(name, column) || sameName(name, column.split('.')[0]));
      const missing = columns.find((column) => !has(column));
      if (missing === undefined) continue;
      throw new CoppiceError(
        'INVALID_ARGUMENT',
        `${flag}: no column '${missing}'; ${run.path} has ${names.join(', ')}`,
      );
    }
  }

  async groupOf(rows: readonly RunRow[]): Promise<Group> {
    const group: Group = { taskId: rows[0].task_id, rewards: [], dropped: [], contexts: [], samples: [] };
    const seen = new Map<string, Context | undefined>();
    for (const row of rows) {
      try {
        const reward = this.#rewardOf(row);
        if (reward !== null) group.rewards.push(reward);
        const sample = this.#faultOf(row, reward) ?? (await this.#sampleOf(row, reward, seen));
        if (typeof sample === 'string') {
          group.dropped.push(sample);
          continue;
        }
        if (!group.contexts.includes(sample.context)) group.contexts.push(sample.context);
        group.samples.push({ ...sample, context: group.contexts.indexOf(sample.context) });
      } catch (cause) {
        if (!(cause instanceof CoppiceError)) throw cause;
        throw new CoppiceError(cause.code, `${this.run.path}, task '${row.task_id}': ${cause.message}`, {
          cause,
        });
      }
    }
    return group;
  }

  #rewardOf(row: RunRow): number | null {
    if (this.job.rewardField === undefined) return row.reward;
    const cell = cellNamed(row, this.job.rewardField);
    return cell && cell.value !== '' ? numberIn(cell) : null;
  }

  #faultOf(row: RunRow, reward: number | null): Reason | undefined {
    const { job } = this;
    const hasFailed = row.error !== null || row.finish_reason === 'error';
    if (job.as === 'verl')
      return row.finish_reason === 'error' && !row.prompt_ids ? 'error' : this.#limitOf(row);
    if (hasFailed && !job.keepErrors) return 'error';
    if (reward === null && !hasFailed && !this.#keepsUnscored) return 'unscored';
    if (row.finish_reason === 'length' && !job.keepTruncated) return 'truncated';
    if (!job.tokenized && hasLostCall(row)) return 'brokenCall';
    if (job.tokenized && !hasFailed) requireIds(row, '--tokenized');
    const isEmpty = job.tokenized
      ? !row.loss_mask.includes(1)
      : turnsOf(row).every(({ text, tool_calls }) => text.trim() === '' && tool_calls.length === 0);
    return isEmpty ? 'empty' : this.#limitOf(row);
  }

  #limitOf(row: RunRow): Reason | undefined {
    const { job } = this;
    const limit = TOKEN_LIMITS.find((name) => job[name] !== undefined);
    if (limit) requireIds(row, flagOf(limit));
    const [prompt, completion] = [row.prompt_ids?.length ?? 0, row.completion_ids.length];
    if (prompt > (job.maxPromptTokens ?? Infinity)) return 'maxPromptTokens';
    if (completion < (job.minCompletionTokens ?? 0)) return 'minCompletionTokens';
    if (completion > (job.maxCompletionTokens ?? Infinity)) return 'maxCompletionTokens';
    if (prompt + completion > (job.maxLength ?? Infinity)) return 'maxLength';
    if (job.maxChars === undefined) return undefined;
    return turnsOf(row).reduce((sum, { text }) => sum + [...text].length, 0) > job.maxChars
      ? 'maxChars'
      : undefined;
  }

  async #sampleOf(
    row: RunRow,
    reward: number | null,
    seen: Map<string, Context | undefined>,
  ): Promise<Sample | Reason> {
    const { run, job, prompts } = this;
    const input = inputOf(run.manifest.columns, row);
    const context = await this.#contextOf(row, input, seen);
    if (!context) return 'prompt';
    const kept = Object.fromEntries(
      (job.keep ?? []).map((name) => [name, cellNamed(row, name)?.value ?? null]),
    );
    const sample = { sample: row.sample, reward, context, kept };
    if (job.as === 'verl') {
      const verl = verlTaskOf(input, run, job, prompts);
      if (!verl) return 'groundTruth';
      return {
        ...sample,
        identity: '',
        verl,
        conversation: await this.#forVerl(context.prompt as Message[]),
      };
    }
    const completion = job.tokenized
      ? { ids: row.completion_ids, mask: row.loss_mask }
      : await completionOf(row, context as Opening, prompts);
    const conversation =
      job.as === 'verl-sft'
        ? await this.#forVerl([context.prompt, completion].flat() as Message[], context.tools)
        : undefined;
    return { ...sample, identity: identityOf(row), completion, conversation };
  }

  async #forVerl(messages: readonly Message[], tools?: Opening['tools']): Promise<Sample['conversation']> {
    const hasStructs = tools || messages.some(({ tool_calls }) => tool_calls);
    const plain = hasStructs && (await this.prompts.inlined(messages, tools));
    return plain ? { messages: plain } : { messages, tools };
  }

  /** Samples with one prompt get one object. */
  async #contextOf(
    row: RunRow,
    input: Row,
    seen: Map<string, Context | undefined>,
  ): Promise<Context | undefined> {
    const key = row.prompt_ids?.join();
    if (key !== undefined && seen.has(key)) return seen.get(key);
    const opening = this.job.tokenized
      ? { prompt: row.prompt_ids as number[] }
      : await this.prompts.of(row, input);
    const { templateArgs } = this.prompts;
    const context = opening && { ...opening, ...(typeof opening.prompt[0] === 'object' && { templateArgs }) };
    const name = key ?? JSON.stringify(context);
    if (!seen.has(name)) seen.set(name, context);
    return seen.get(name);
  }
}

function requireIds(row: RunRow, flag: string): void {
  if (row.prompt_ids) return;
  const orChars = flag === '--tokenized' ? '' : ', or limit the length with --max-chars';
  throw new CoppiceError(
    'INVALID_INPUT',
    `${flag} needs token ids, and the run has none; score it with --model${orChars}`,
  );
}

/** Many templates trim a message. A model without a tokenizer has ids and no text. */
function identityOf(row: RunRow): string {
  const turns = turnsOf(row).map(({ text, tool_calls: calls, messages }, i, all) => [
    text.trim(),
    calls.map(({ name, arguments: args }) => [name, args]),
    i + 1 < all.length && messages,
  ]);
  const content = row.text === '' && !row.turns ? row.completion_ids : turns;
  return createHash('sha256').update(JSON.stringify(content)).digest('base64').slice(0, 22);
}
