import * as check from '../check.js';
import type { Strategy } from './strategy.js';

/** `n` independent samples of the prompt, as in GRPO. */
export function group(options: { n: number }): Strategy {
  const n = check.integer('n', check.options('options', options, ['n']).n, 1);
  return ({ start, advance }) => Promise.all(Array.from({ length: n }, () => advance(start())));
}
