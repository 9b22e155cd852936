// Warnings of exports that load without complaint, and train on something else than was meant.
import type { Extension } from '../../data/export/encode.js';
import { isConversation } from '../../data/tasks/task.js';
import { type ExportJob, isVerl } from './options.js';
import type { Sample } from './samples.js';

export class Cautions {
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

  see([{ context, completion, reward, verl }]: readonly Sample[]): void {
    const { job, once } = this;
    const isSft = job.as === 'sft' || job.as === 'verl-sft';
    if (isSft && job.minReward === undefined && reward !== null && reward <= 0) this.#unrewarded++;
    if (!isVerl(job) && Array.isArray(completion) && completion.length > 1) {
      const fix = isSft ? '; use --tokenized, or assistant_only_loss=True' : '';
      once(`TRL counts the environment's replies as part of a completion${fix}`);
    }
    if (
      job.as === 'verl-sft' &&
      isConversation(context.prompt) &&
      context.prompt.some(({ role }) => role === 'assistant')
    )
      once('verl trains on every assistant message, those in the prompt too');
    if (verl && context.tools) once('verl takes tools from its tool_config_path, so they are not exported');
    if (verl && context.templateArgs)
      once(
        `give verl data.apply_chat_template_kwargs=${JSON.stringify(context.templateArgs)}, as the run had`,
      );
  }

  finish(extension: Extension | undefined): void {
    if (this.#unrewarded > 0)
      this.warn(
        `${this.#unrewarded} of the rows have a reward of 0 or less; --min-reward leaves such rows out`,
      );
    if (isVerl(this.job) && extension !== '.parquet')
      this.warn('verl reads Parquet: pass --out FILE.parquet');
  }
}
