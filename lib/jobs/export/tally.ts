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
export type Counts = Partial<Record<Reason, number>>;

export interface Outcomes {
  read: number;
  kept: number;
  dropped: Counts;
}

export class Tally {
  readonly #groups: Outcomes = { read: 0, kept: 0, dropped: {} };
  readonly #samples: Outcomes = { read: 0, kept: 0, dropped: {} };

  /** `dropped` has a reason for each other sample. A group with none kept counts under the last that struck. */
  add(kept: number, dropped: readonly Reason[]): void {
    this.#samples.read += kept + dropped.length;
    this.#samples.kept += kept;
    for (const reason of dropped) countIn(this.#samples, reason);
    this.#groups.read++;
    if (kept > 0) this.#groups.kept++;
    else countIn(this.#groups, ORDER.findLast((reason) => dropped.includes(reason)) as Reason);
  }

  summary(): { groups: Outcomes; samples: Outcomes } {
    return { groups: this.#groups, samples: this.#samples };
  }
}

const ORDER = Object.keys(REASONS) as Reason[];

function countIn({ dropped }: Outcomes, reason: Reason): void {
  dropped[reason] = (dropped[reason] ?? 0) + 1;
}

export function explained(counts: Counts): { count: number; why: string }[] {
  return ORDER.flatMap((reason) => (counts[reason] ? { count: counts[reason], why: REASONS[reason] } : []));
}
