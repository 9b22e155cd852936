// Running a completion's code against the tests of its row.

import type { Prompt } from '../../../core/policy.js';
import * as s from '../../../core/schema.js';
import { defineBuiltIn, type Factory } from '../../built-in.js';
import { afterReasoning } from '../../reasoning.js';
import { findProblem } from '../../rows.js';
import { sandboxes } from '../../sandbox/open.js';
import type { Program } from '../../sandbox/sandbox.js';
import { LANGUAGE, SANDBOX, SANDBOX_MARGIN_MS } from '../../sandbox/sandbox.js';
import { isExpectedResult } from './calls.js';
import { type Extracted, extractProgram } from './extract.js';
import { entryName, type Problem, readProblem, type Test } from './row.js';

const CODE = {
  /** Of every row. Default: the row's `language`, else 'python'. */
  language: s.optional(LANGUAGE),
  /** 'all' gives 1 when every test passes, and 'fraction' the share that does. Default 'all'. */
  scoring: s.optional(s.oneOf(['all', 'fraction']), 'all'),
  /** For each test, while `timeLimitMs` is for all of them together. Default: no limit of its own. */
  testTimeLimitMs: s.optional(s.count),
  ...SANDBOX,
};

export type CodeOptions = s.InputOf<typeof CODE>;

/** Runs the completion's code against the row's tests, each in a fresh sandbox. */
export const code: Factory<CodeOptions> = defineBuiltIn({
  name: 'code',
  version: 2,
  options: CODE,
  operational: ['python'],
  create(options) {
    const { language = 'python', scoring, timeLimitMs, testTimeLimitMs = timeLimitMs } = options;
    const sandboxFor = sandboxes(options);
    return {
      timeoutMs: timeLimitMs + 2 * SANDBOX_MARGIN_MS,
      setUp: async () => void (await sandboxFor(language)),
      async reward(input) {
        const { task, prompt, signal } = input;
        const problem = readProblem(task, options.language);
        const stub = codePrompt(prompt, Object(task).prompt);
        const program = extractProgram(afterReasoning(input), stub, problem);
        const sandbox = await sandboxFor(problem.language);
        if (program.code.trim() === '') return 0;
        let [passed, leftMs] = [0, timeLimitMs];
        for (const test of problem.tests) {
          const limitMs = Math.min(leftMs, testTimeLimitMs);
          const outcome = await sandbox.run(programFor(test, program, problem), limitMs, signal);
          if (outcome.status === 'ok' && isExpected(outcome.stdout, test)) passed++;
          else if (scoring === 'all') break;
          leftMs -= outcome.durationMs;
          if (leftMs <= 0) break;
        }
        return scoring === 'all' ? Number(passed === problem.tests.length) : passed / problem.tests.length;
      },
    };
  },
  checkRow: (row, { language }) => findProblem(() => readProblem(row, language)),
});

/** What a case expects stays out of the sandbox. */
function programFor(test: Test, { prompts, ...program }: Extracted, { entryPoint }: Problem): Program {
  if ('stdin' in test) return { ...program, stdin: test.stdin };
  if ('source' in test) {
    return { ...program, test: { source: test.source, entry: entryPoint && entryName(entryPoint), prompts } };
  }
  return { ...program, call: test.call };
}

function isExpected(stdout: string, test: Test): boolean {
  if ('source' in test) return true;
  return 'call' in test ? isExpectedResult(stdout, test) : isSameOutput(stdout, test.stdout);
}

/** A template or examples may have put prose around the row's own prompt, and that is no part of the program. */
function codePrompt(prompt: Prompt | undefined, own: Prompt | undefined): string {
  const text = promptText(prompt ?? own);
  if (typeof own !== 'string' || !text.includes(own)) return text;
  return text.slice(0, text.lastIndexOf(own)).split('```').length % 2 === 0 ? text : own; // a fence marks it already
}

function promptText(prompt: Prompt | undefined): string {
  const text = Array.isArray(prompt) ? prompt.at(-1)?.content : prompt;
  return typeof text === 'string' ? text : '';
}

/** As judges compare: spaces at the ends of lines, and empty lines at the end, do not count. */
function isSameOutput(given: string, expected: string): boolean {
  const wanted = expected.trimEnd().split('\n');
  const lines = given.trimEnd().split('\n', wanted.length + 1);
  return lines.length === wanted.length && lines.every((line, i) => line.trimEnd() === wanted[i].trimEnd());
}
