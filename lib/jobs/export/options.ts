// The options of `coppice export`, in the groups of its help.
import { badOptions } from '../../core/errors.js';
import * as s from '../../core/schema.js';

const LAYOUTS = ['sft', 'dpo', 'kto', 'verl', 'verl-sft'] as const;
export type Layout = (typeof LAYOUTS)[number];

const flag = (about: string) => s.option(s.boolean, about);
const reward = (about: string, schema = s.number()) => s.option(schema, about, { argument: 'r' });
const share = (about: string) => s.option(s.fraction, about, { argument: 'share' });
const column = (about: string) => s.option(s.string, about, { argument: 'column' });

const countOrAll = s.annotated(
  s.custom<number>(
    "a count of at least 1, or 'all'",
    (n) => n === Infinity || (Number.isInteger(n) && Number(n) >= 1),
  ),
  { argument: 'k', shown: '1', fromText: (text) => (text === 'all' ? Infinity : Number(text)) },
);

export const EXPORT_FIELDS = {
  Output: {
    as: s.described(s.oneOf(LAYOUTS), 'the kind of data', { argument: 'layout' }),
    out: s.option(s.string, '.jsonl, .jsonl.gz or .parquet', {
      argument: 'file',
      shown: 'JSONL on standard output',
    }),
    keep: s.option(s.names, 'more columns of the run', { argument: 'columns' }),
    tokenized: flag("sft: the run's own ids, as input_ids, completion_mask and labels"),
    chat: s.option(s.boolean, 'write prompts of text as user messages (default: as in the run)', {
      negated: 'write prompts of one user message as text',
    }),
    tokenizer: s.option(
      s.custom<string | false>('a model', (name) => name === false || typeof name === 'string'),
      "to check the prompts against their ids (default: the run's)",
      { argument: 'model', negated: "take the input's prompts unchecked" },
    ),
  },
  Groups: {
    pool: flag('make one group of the same task in several runs'),
    rewardField: column('in place of reward, such as logged_reward or reward_parts.correct'),
    passReward: reward('the least reward that passes (default: 1)'),
    minPassRate: share('leave out tasks that pass less often'),
    maxPassRate: share('leave out tasks that pass more often'),
    best: s.option(countOrAll, "sft: samples from each group, or 'all'"),
    pairs: s.option(countOrAll, "dpo: pairs from each group, or 'all'"),
    minMargin: reward('dpo: between the two rewards', s.nonNegative),
  },
  Samples: {
    minReward: reward('of an sft sample, or of the chosen one in a pair'),
    maxPromptTokens: s.option(s.count, 'leave out longer prompts'),
    minCompletionTokens: s.option(s.count, 'leave out shorter completions'),
    maxCompletionTokens: s.option(s.count, 'leave out longer completions'),
    maxLength: s.option(s.count, 'in tokens, of prompt and completion together'),
    maxChars: s.option(s.count, 'of what the policy wrote; needs no ids'),
    keepTruncated: flag('samples that a length limit cut off'),
    keepErrors: flag('sft: samples that failed, or whose reward did'),
    keepUnscored: flag('sft: samples without a reward'),
    keepDuplicates: flag('samples that repeat another of their group'),
  },
  'The layout verl': {
    dataSource: s.option(
      s.string,
      "picks verl's reward function (default: the input's column, else its name)",
    ),
    ability: s.option(s.string, "(default: the input's column, else the environment's name)"),
    groundTruth: column("a kept column, or 'none' (default: the answer)"),
  },
};

export type ExportJob = s.OutputOfGroups<typeof EXPORT_FIELDS> & { runs: readonly string[] };

const SFT: Layout[] = ['sft', 'verl-sft'];
const NOT_RL: Layout[] = [...SFT, 'dpo', 'kto'];

export const isSft = (job: ExportJob): boolean => SFT.includes(job.as);
export const isVerl = (job: ExportJob): boolean => job.as === 'verl' || job.as === 'verl-sft';

/** Options that are not listed go with every layout. */
const APPLIES_TO: [Layout[], (keyof ExportJob)[]][] = [
  [SFT, ['best', 'keepErrors', 'keepUnscored']],
  [[...SFT, 'kto'], ['keepDuplicates']],
  [[...SFT, 'dpo'], ['minReward']],
  [['dpo'], ['pairs', 'minMargin']],
  [['sft'], ['tokenized']],
  [NOT_RL, ['keepTruncated', 'minCompletionTokens', 'maxCompletionTokens', 'maxLength', 'maxChars']],
  [['verl'], ['dataSource', 'ability', 'groundTruth']],
];

/** Against each other. */
export function checkOptions(job: ExportJob): void {
  for (const [layouts, names] of APPLIES_TO) {
    const stray = !layouts.includes(job.as) && names.find((name) => job[name] !== undefined);
    const [fitting, given] = [`\`as: ${layouts.join(', ')}\``, `\`as: ${job.as}\``];
    if (stray) throw badOptions(`\`${stray}\` goes with ${fitting}, and not with ${given}`);
  }
  if (job.chat === false && isVerl(job))
    throw badOptions(`\`chat: false\`: \`as: ${job.as}\` always holds messages`);
  if (job.chat !== undefined && job.tokenized)
    throw badOptions(`\`chat: ${job.chat}\` does not go with \`tokenized\`, which copies the run's ids`);
  for (const range of ['PassRate', 'CompletionTokens'] as const) {
    const [least = 0, most = Infinity] = [job[`min${range}`], job[`max${range}`]];
    if (least > most)
      throw badOptions(`\`min${range}\`: expected at most ${most} (\`max${range}\`), got ${least}`);
  }
}
