import { defineBuiltIn } from '../built-in.js';
import type { Environment } from '../define.js';
import { compilePattern } from './pattern.js';

export interface FormatOptions {
  /** The source of a regular expression. It may match anywhere, unless it has ^ and $. */
  pattern: string;
  /** Some of 'imsu'. Default 's', so that a dot matches a line break. */
  flags?: string;
}

/** 1 when the completion matches a regular expression, else 0. */
export const format = defineBuiltIn({
  name: 'format',
  version: 1,
  isPure: true,
  options: ['pattern', 'flags'],
  create({ pattern, flags = 's' }: FormatOptions): Environment<unknown> {
    const expression = compilePattern(pattern, flags);
    return { reward: ({ text }) => Number(expression.test(text)) };
  },
});
