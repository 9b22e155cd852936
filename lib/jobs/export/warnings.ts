// Warnings of exports that load without complaint, and train on something else than was meant.

import type { TableFormat } from '../../data/export/table-file.js';
import { isConversation } from '../../text/messages.js';
import { type ExportJob, isSft, isVerl } from './options.js';
import type { Sample } from './samples.js';

export class Warnings {
  readonly #said = new Set<string>();
  #unrewarded = 0;

  constructor(
    private readonly job: ExportJob,
    private readonly warn: (message: string) => void,
  ) {}

  readonly once = (message: string): void => {
    if (!this.#said.has(message)) this.warn(message);
    this.#said.add(message);
  };

  inspect([{ context, completion, reward, verl }]: readonly Sample[]): void {
    const { job, once } = this;
    if (isSft(job) && job.minReward === undefined && reward !== null && reward <= 0) this.#unrewarded++;
    if (!isVerl(job) && Array.isArray(completion) && completion.length > 1) {
      const fix = isSft(job) ? '; use `tokenized`, or assistant_only_loss=True' : '';
      once(`TRL counts the environment's replies as part of a completion${fix}`);
    }
    const hasReplies =
      isConversation(context.prompt) && context.prompt.some(({ role }) => role === 'assistant');
    if (job.as === 'verl-sft' && hasReplies)
      once('verl trains on every assistant message, those in the prompt too');
    if (verl && context.tools) once('verl takes tools from its tool_config_path, so they are not exported');
    if (verl && context.templateArgs)
      once(
        `give verl data.apply_chat_template_kwargs=${JSON.stringify(context.templateArgs)}, as the run had`,
      );
  }

  finish(format: TableFormat | undefined): void {
    if (this.#unrewarded > 0)
      this.warn(
        `${this.#unrewarded} of the rows have a reward of 0 or less; \`minReward\` leaves such rows out`,
      );
    if (isVerl(this.job) && format !== '.parquet') this.warn('verl reads Parquet: pass `out: FILE.parquet`');
  }
}
