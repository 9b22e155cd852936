// The final answer in a completion, for the estimators that vote.
import { afterReasoning } from '../../envs/reasoning.js';
import { markedLatex } from '../../envs/rewards/math/final-latex.js';
import { givenNumber, soleNumber } from '../../envs/rewards/math/final-number.js';
import { normalize } from '../../envs/rewards/math/latex.js';
import { plainText } from '../../envs/rewards/math/quantity.js';

/** A label that equal final answers share: 0.5 and 1/2 do. Empty when the text states none. */
export function answerLabel(completion: string): string {
  const text = afterReasoning({ text: completion });
  const stated = markedLatex(text, true);
  const number = stated?.within === 'box' ? soleNumber(plainText(stated.latex)) : givenNumber(text);
  if (!number) return stated ? normalize(stated.latex).replace(/\s/g, '') : '';
  let [a, b] = [number.numerator, number.denominator];
  while (b !== 0n) [a, b] = [b, a % b];
  const divisor = a < 0n === number.denominator < 0n ? a : -a;
  return `${number.numerator / divisor}/${number.denominator / divisor}`;
}
