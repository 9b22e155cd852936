// What an export kept, and why it left out the rest.

/** In the order in which they are applied. A sample counts under the first that holds. */
const REASONS = {
  error: 'failed (`keepErrors`)',
  unscored: 'without a reward (coppice score, or `keepUnscored`)',
  truncated: 'cut off at a length limit (`keepTruncated`)',
  brokenCall: 'with a logged tool call whose arguments are not a JSON object',
  empty: 'empty',
  maxPromptTokens: 'over `maxPromptTokens`',
  minCompletionTokens: 'under `minCompletionTokens`',
  maxCompletionTokens: 'over `maxCompletionTokens`',
  maxLength: 'over `maxLength`',
  maxChars: 'over `maxChars`',
  prompt: 'with a prompt that neither the columns nor the tokenizer give back (`tokenizer`, or `tokenized`)',
  groundTruth: 'without an answer (`groundTruth`)',
  minPassRate: 'under `minPassRate`',
  maxPassRate: 'over `maxPassRate`',
  minReward: 'under `minReward`',
  wrong: 'wrong (`minReward: 0` keeps them)',
  duplicate: 'repeating another sample of the group',
  notBest: 'not among the best (`best`)',
  noPair: 'with no different sample of the same prompt to pair with',
  tie: 'with equal rewards',
  minMargin: 'under `minMargin`',
  unpaired: 'not needed for a pair (`pairs`)',
} as const;

export type Reason = keyof typeof REASONS;
const ORDER = Object.keys(REASONS) as Reason[];

export interface Outcomes {
  read: number;
  kept: number;
  dropped: Partial<Record<Reason, number>>;
}

type Tally = Record<'groups' | 'samples', Outcomes>;

export function newTally(): Tally {
  return { groups: { read: 0, kept: 0, dropped: {} }, samples: { read: 0, kept: 0, dropped: {} } };
}

/** `dropped` has a reason for each other sample. A group with none kept counts under the last that struck. */
export function countOutcomes({ groups, samples }: Tally, kept: number, dropped: readonly Reason[]): void {
  add(samples, kept, dropped);
  if (kept > 0) add(groups, 1, []);
  else add(groups, 0, ORDER.filter((reason) => dropped.includes(reason)).slice(-1));
}

function add(outcomes: Outcomes, kept: number, dropped: readonly Reason[]): void {
  outcomes.read += kept + dropped.length;
  outcomes.kept += kept;
  for (const reason of dropped) outcomes.dropped[reason] = (outcomes.dropped[reason] ?? 0) + 1;
}

export function explained(counts: Outcomes['dropped']): { count: number; why: string }[] {
  return ORDER.flatMap((reason) => (counts[reason] ? { count: counts[reason], why: REASONS[reason] } : []));
}
