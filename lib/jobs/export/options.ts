import { CoppiceError } from '../../core/errors.js';
import { flagOf } from '../../text/names.js';

export const LAYOUTS = ['sft', 'dpo', 'kto', 'verl', 'verl-sft'] as const;
export type Layout = (typeof LAYOUTS)[number];

/** The flags of `coppice export`, parsed. */
export interface ExportJob {
  runs: readonly string[];
  as: Layout;
  /** Default: standard output. */
  out?: string;
  pool?: boolean;
  keep?: readonly string[];

  rewardField?: string;
  passReward?: number;
  minPassRate?: number;
  maxPassRate?: number;
  minReward?: number;
  best?: number;
  pairs?: number;
  minMargin?: number;

  keepTruncated?: boolean;
  keepErrors?: boolean;
  keepUnscored?: boolean;
  keepDuplicates?: boolean;
  maxPromptTokens?: number;
  minCompletionTokens?: number;
  maxCompletionTokens?: number;
  maxLength?: number;
  maxChars?: number;

  /** Default: as in the run. */
  chat?: boolean;
  tokenized?: boolean;
  /** Default: the run's. False: none. */
  tokenizer?: string | false;

  dataSource?: string;
  ability?: string;
  groundTruth?: string;
}

const SFT: Layout[] = ['sft', 'verl-sft'];
const WITH_COMPLETIONS: Layout[] = [...SFT, 'dpo', 'kto'];

/** Flags that are not listed go with every layout. */
const APPLIES_TO: Partial<Record<keyof ExportJob, Layout[]>> = {
  best: SFT,
  keepErrors: SFT,
  keepUnscored: SFT,
  keepDuplicates: [...SFT, 'kto'],
  minReward: [...SFT, 'dpo'],
  pairs: ['dpo'],
  minMargin: ['dpo'],
  tokenized: ['sft'],
  keepTruncated: WITH_COMPLETIONS,
  minCompletionTokens: WITH_COMPLETIONS,
  maxCompletionTokens: WITH_COMPLETIONS,
  maxLength: WITH_COMPLETIONS,
  maxChars: WITH_COMPLETIONS,
  dataSource: ['verl'],
  ability: ['verl'],
  groundTruth: ['verl'],
};

export function checkFlags(job: ExportJob): void {
  const refusal = (message: string) => new CoppiceError('INVALID_ARGUMENT', message);
  for (const [name, layouts] of Object.entries(APPLIES_TO)) {
    if (job[name as keyof ExportJob] !== undefined && !layouts.includes(job.as))
      throw refusal(`${flagOf(name)} goes with --as ${layouts.join(', ')}, and not with --as ${job.as}`);
  }
  if (job.chat === false && isVerl(job)) throw refusal(`--no-chat: --as ${job.as} always holds messages`);
  if (job.chat !== undefined && job.tokenized)
    throw refusal(`--${job.chat ? '' : 'no-'}chat does not go with --tokenized, which copies the run's ids`);
  for (const [least, most] of [
    ['minPassRate', 'maxPassRate'],
    ['minCompletionTokens', 'maxCompletionTokens'],
  ] as const) {
    if ((job[least] ?? 0) > (job[most] ?? Infinity))
      throw refusal(`${flagOf(least)}: expected at most ${job[most]} (${flagOf(most)}), got ${job[least]}`);
  }
}

export function isVerl(job: ExportJob): boolean {
  return job.as === 'verl' || job.as === 'verl-sft';
}
