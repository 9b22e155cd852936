// Inequalities in one variable as the intervals that they describe.
import { formula, type Shape } from './shape.js';

const isVariable = (side: string): boolean => /^(?:[a-zA-Z]|\\(?:theta|alpha|beta|lambda))$/.test(side);

function interval(open: string, low: string, high: string, close: string): Shape {
  const brackets = `${open === '≤' ? '[' : '('}${close === '≤' ? ']' : ')'}`;
  return { kind: 'sequence', brackets, items: [formula(low), formula(high)] };
}

/** "1 < x ≤ 2" is (1, 2], and "x < 0 or x > 1" is a union. Undefined for anything else. */
export function asIntervals(shape: Shape): Shape | undefined {
  if (shape.kind === 'list') {
    const items = shape.items.map((item) => (item.kind === 'sequence' ? item : asIntervals(item)));
    return items.every((item) => item !== undefined) ? { kind: 'union', items } : undefined;
  }
  if (shape.kind !== 'inequality') return undefined;
  const [[a, b, c], [first, second]] = [shape.sides, shape.signs];
  const below = (sign: string, bound: string) => interval('<', '-\\infty', bound, sign);
  const above = (sign: string, bound: string) => interval(sign, bound, '\\infty', '<');
  const signs = shape.signs.join('');
  if (signs === '≠' && isVariable(a)) return { kind: 'union', items: [below('<', b), above('<', b)] };
  if (/^[<≤]{2}$/.test(signs) && isVariable(b)) return interval(first, a, c, second);
  if (!/^[<≤]$/.test(signs) || isVariable(a) === isVariable(b)) return undefined;
  return isVariable(a) ? below(first, b) : above(first, a);
}
