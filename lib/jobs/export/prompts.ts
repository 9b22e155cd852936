// The prompt that the model saw: rebuilt from the kept columns and the manifest, and held against the row's ids.
// What an environment or a strategy added is in the ids alone, and is read back from them.

import { badOptions, CoppiceError } from '../../core/errors.js';
import type { Message, Prompt } from '../../core/policy.js';
import { INT32_MAX } from '../../core/schema.js';
import type { ColumnMap } from '../../data/columns.js';
import { RAW_PROMPT } from '../../data/logs/shared-prompt.js';
import type { RunRow } from '../../data/run/columns.js';
import { type PromptShape, storedPromptShape } from '../../data/tasks/prompt-shape.js';
import { toolsIn } from '../../data/tasks/row-messages.js';
import { findPrompt, type LastTurn } from '../../data/tasks/task.js';
import { loadTokenizer, type Tokenizer } from '../../model/tokenizer.js';
import { isConversation } from '../../text/messages.js';
import { badInput, type Row } from '../../text/record.js';
import { locateTokenizer, tokenizerOfRun } from '../run-tokenizer.js';
import type { SourceRun } from './files.js';
import { type ExportJob, isVerl } from './options.js';
import { ReadBack, type TrainerPrompt } from './read-back.js';

/** What the kept columns give, or why they give nothing. */
type Rebuilt = { prompt?: Prompt; tools?: object[]; problem?: string };

export class PromptReader {
  readonly templateArgs: Record<string, unknown> | undefined;
  readonly readBack: ReadBack | undefined;
  readonly map: ColumnMap;
  readonly #shape: PromptShape;
  /** Whether the run put its prompts in a chat template, if it says. */
  readonly #isChat: boolean | undefined;

  private constructor(
    readonly run: SourceRun,
    readonly job: ExportJob,
    private readonly warn: (message: string) => void,
    readonly tokenizer: Tokenizer | undefined,
    private readonly whyNoTokenizer = 'there is no tokenizer',
  ) {
    const { settings, startedAt, chat } = run.manifest;
    this.templateArgs = (settings.templateArgs as Record<string, unknown> | null) ?? undefined;
    this.map = (settings.map ?? {}) as ColumnMap;
    this.#isChat = chat ?? (settings.noChat ? false : undefined);
    this.#shape = storedPromptShape(run.manifest);
    if (startedAt) this.tokenizer = tokenizer?.at(new Date(startedAt));
    this.readBack = this.tokenizer && new ReadBack(this.tokenizer, this.templateArgs);
  }

  /** A tokenizer that the user named must load. The run's own may be gone. */
  static async open(run: SourceRun, job: ExportJob, warn: (message: string) => void): Promise<PromptReader> {
    const load = async (folder: string | undefined) =>
      new PromptReader(run, job, warn, (folder && (await loadTokenizer(folder, INT32_MAX))) || undefined);
    if (job.tokenizer) return load(await locateTokenizer(job.tokenizer));
    if (job.tokenizer === false || job.tokenized) return load(undefined);
    try {
      return await load(await tokenizerOfRun(run.manifest));
    } catch (error) {
      if (!(error instanceof CoppiceError)) throw error;
      return new PromptReader(run, job, warn, undefined, `its tokenizer cannot be loaded (${error.message})`);
    }
  }

  /** Undefined if nothing gives the row's ids. `input` holds its kept columns. */
  async read(row: RunRow, input: Row): Promise<TrainerPrompt | undefined> {
    const rebuilt = this.#fromColumns(input);
    const { prompt } = rebuilt;
    if (input[RAW_PROMPT] === true && typeof prompt === 'string') return this.#inWantedForm({ prompt }, row);
    const readBack = row.prompt_ids && this.readBack;
    const found = readBack ? await this.#checked(readBack, row, rebuilt) : this.#unchecked(row, rebuilt);
    return found && this.#inWantedForm(found, row);
  }

  /** With the reply that was taken off the end of a conversation. */
  given(input: Row): ReturnType<typeof findPrompt> {
    const lastTurn = this.run.manifest.settings.lastTurn as LastTurn | undefined;
    return findPrompt(input, { map: this.map, needsPrompt: false, lastTurn, isStored: true });
  }

  #fromColumns(input: Row): Rebuilt {
    try {
      const { prompt } = this.given(input);
      const { job, settings } = this.run.manifest;
      const tools = job === 'score' || settings.rowRules ? toolsIn(input) : undefined;
      return prompt || this.#shape.makesPrompt ? { prompt: this.#shape.apply(prompt, input), tools } : {};
    } catch (error) {
      if (!(error instanceof CoppiceError)) throw error;
      return { problem: error.message };
    }
  }

  async #checked(readBack: ReadBack, row: RunRow, { prompt, tools }: Rebuilt) {
    const ids = row.prompt_ids as number[];
    const isChat = this.#isChat ?? this.tokenizer?.hasChatTemplate;
    const guesses: TrainerPrompt[] = [];
    if (typeof prompt === 'string') guesses.push({ prompt: isChat ? asMessages(prompt) : prompt });
    else if (isConversation(prompt)) guesses.push({ prompt });
    // For verl, a rollout's tools are read back into the text, which holds its calls already.
    const inlinesTools = this.job.as === 'verl-sft' && this.run.manifest.job === 'rollout';
    if (tools && !inlinesTools && guesses.length > 0)
      guesses.push({ prompt: asMessages(guesses[0].prompt), tools });
    for (const guess of guesses) if (await readBack.gives(guess, ids)) return guess;

    // Another model's tokenizer would turn the ids into nonsense, and that back into the ids.
    if (!(await this.tokenizer?.decode(row.completion_ids))?.includes(row.text.trim())) return undefined;
    const wasText = !isChat || (prompt !== undefined && guesses.length === 0);
    const messages = await readBack.asMessages(ids, this.job.as === 'verl-sft');
    return messages ?? (wasText ? readBack.asText(ids) : undefined);
  }

  #unchecked(row: RunRow, { prompt, tools, problem }: Rebuilt): TrainerPrompt {
    const { path, manifest } = this.run;
    const orIds = row.prompt_ids
      ? `, and ${this.whyNoTokenizer}. Name the model with \`tokenizer\`, or`
      : ':';
    const refusal = (what: string, fix: string) => badInput(`${what}${orIds} ${fix}`);
    if (typeof prompt !== 'string' && !isConversation(prompt)) {
      throw refusal(
        `the run kept no columns that give the prompt's text${problem ? ` (${problem})` : ''}`,
        row.prompt_ids ? 'export ids with `as: sft` and `tokenized`' : 'run the job again with `keep: all`',
      );
    }
    if (row.prompt_ids && this.job.tokenizer !== false) {
      if (row.turns !== null || manifest.sources.strategy) {
        const what = `its ${row.turns ? 'environment' : 'strategy'} may have added to the prompt`;
        throw refusal(what, "take the input's prompts with `tokenizer: false`");
      }
      this.warn(`${path}: the prompts are not checked against their ids, since ${this.whyNoTokenizer}`);
    }
    if (typeof prompt !== 'string') return { prompt, tools };
    const isLogged = manifest.job === 'score' && !manifest.sources.model;
    const wasChat = row.prompt_ids ? (this.#isChat ?? (isLogged ? false : undefined)) : row.turns !== null;
    const isChat = tools && this.#shape.allowsChat ? true : (wasChat ?? (isVerl(this.job) || this.job.chat));
    if (isChat === undefined)
      throw refusal('the run does not record its chat template', 'pass `chat` or `chat: false`');
    return isChat ? { prompt: asMessages(prompt), tools } : { prompt };
  }

  #inWantedForm(found: TrainerPrompt, row: RunRow): TrainerPrompt {
    const { prompt } = found;
    if (typeof prompt === 'string') {
      if (!this.job.chat && !isVerl(this.job)) return found;
      if (row.prompt_ids)
        this.warn(`${this.run.path}: the model saw raw text, and the trainer will put it in a chat template`);
      return { prompt: asMessages(prompt) };
    }
    if (this.job.chat !== false) return found;
    const [{ role, content }] = prompt;
    if (prompt.length === 1 && role === 'user' && typeof content === 'string' && !found.tools && !row.turns)
      return { prompt: content };
    throw badOptions('`chat: false`: expected one user message and one reply, got a conversation');
  }
}

function asMessages(prompt: TrainerPrompt['prompt']): readonly Message[] {
  return typeof prompt === 'string' ? [{ role: 'user', content: prompt }] : prompt;
}
