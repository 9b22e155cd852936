// Which split of a data set is meant where none is named.
import { CoppiceError, describe } from '../../core/errors.js';
import { shellWord } from '../../text/printable.js';

/** What the rows are for: --data, --eval-data or --few-shot. */
export type Purpose = keyof typeof PREFERRED;

export interface SplitOptions {
  purpose?: Purpose;
  onWarning?(message: string): void;
}

const PREFERRED = { data: ['train'], evaluation: ['validation', 'test'], examples: ['dev', 'train'] };
const SPLIT = /(?<![a-z])(train(?:ing)?|test(?:ing)?|val(?:id(?:ation)?)?|dev|eval)(?![a-z])/i;

/** The word in a path that names a split. */
export function splitIn(path: string): string | undefined {
  return SPLIT.exec(path)?.[1].toLowerCase();
}

/** `specOf` gives what a user writes to name a split. */
export function chooseSplit(
  name: string,
  splits: string[],
  specOf: (split: string) => string,
  { purpose = 'data', onWarning }: SplitOptions,
): string {
  if (splits.length === 1) return splits[0];
  const chosen = PREFERRED[purpose].find((split) => splits.includes(split));
  if (chosen === undefined) throw mustChoose(`${name} has several splits`, splits, specOf);
  const other = splits.find((split) => split !== chosen) as string;
  onWarning?.(
    `reading the split ${describe(chosen)} of ${name}; for another, write ${shellWord(specOf(other))}`,
  );
  return chosen;
}

export function mustChoose(
  problem: string,
  choices: string[],
  specOf: (choice: string) => string,
): CoppiceError {
  const listed = choices.slice(0, 60).join(', ') + (choices.length > 60 ? ', ...' : '');
  return new CoppiceError(
    'INVALID_INPUT',
    `${problem}; name one of ${listed}, as in ${shellWord(specOf(choices[0]))}`,
  );
}
