// A tool that runs the policy's code in a sandbox.

import pLimit from 'p-limit';
import * as s from '../../core/schema.js';
import { defineBuiltIn, type Factory } from '../built-in.js';
import type { InteractiveEnvironment } from '../define.js';
import { fencedBlocks } from '../rewards/code/extract.js';
import { checkMathAnswer, math } from '../rewards/math/reward.js';
import { sandboxes } from '../sandbox/open.js';
import type { Outcome } from '../sandbox/sandbox.js';
import { LANGUAGE, SANDBOX, SANDBOX_MARGIN_MS } from '../sandbox/sandbox.js';
import { scoreLastTurn, textTool, withTools } from '../tools/with-tools.js';
import { CALCULATOR } from './calculator.js';

const SYSTEM =
  'Solve the problem step by step. You may run code with the code_interpreter tool. ' +
  'End with the final answer in \\boxed{}.';
const NAMES = { python: 'Python', javascript: 'JavaScript' };

const INTERPRETER = {
  /** Default 'python'. */
  language: s.optional(LANGUAGE, 'python'),
  /** Of one turn. They run one after another. Default 4. */
  maxCalls: s.optional(s.count, 4),
  /** Longer results lose their middle. Default 4,000. */
  maxResultChars: s.optional(s.count),
  ...CALCULATOR,
  ...SANDBOX,
};

export type InterpreterOptions = s.InputOf<typeof INTERPRETER>;

/** ReTool: the policy may run code while it works, and its last turn is scored by `math`. */
export const interpreter: Factory<InterpreterOptions, InteractiveEnvironment<unknown>> = defineBuiltIn({
  name: 'interpreter',
  version: 1,
  scoredBy: math,
  options: INTERPRETER,
  operational: ['python'],
  create(options) {
    const { language, maxCalls, maxTurns, maxResultChars, timeLimitMs, system = SYSTEM } = options;
    const sandboxFor = sandboxes(options);
    // So that a worker never holds more than one sandbox's memory.
    const inTurn = pLimit(1);

    async function run(text: string, signal: AbortSignal): Promise<string> {
      const code = text.trimStart().startsWith('```') ? (fencedBlocks(text)[0]?.code ?? text) : text;
      const sandbox = await sandboxFor(language);
      return describeOutcome(await sandbox.run({ code, echo: true }, timeLimitMs, signal), options);
    }

    const tool = textTool(
      `Runs a ${NAMES[language]} program and returns what it prints. Nothing is kept between calls.`,
      ['code', 'The program.'],
      (code, signal) => inTurn(run, code, signal),
    );
    return withTools<unknown>({
      tools: { code_interpreter: tool },
      system,
      maxCalls,
      maxResultChars,
      maxTurns,
      callsPerWorker: 1,
      timeoutMs: Math.min(maxCalls * (timeLimitMs + SANDBOX_MARGIN_MS), s.INT32_MAX),
      setUp: async () => void (await sandboxFor(language)),
      reward: scoreLastTurn(math()),
    });
  },
  checkAnswer: checkMathAnswer,
});

function describeOutcome(
  { status, stdout, stderr }: Outcome,
  limits: s.OutputOf<typeof INTERPRETER>,
): string {
  const ending = {
    ok: '',
    failed: stderr === '' ? 'Error: the program failed without a message' : '',
    'time-limit': `Error: the program was stopped after ${limits.timeLimitMs / 1000} s`,
    'memory-limit': 'Error: the program ran out of memory',
    'output-limit': `Error: the program was stopped after ${limits.outputBytes} bytes of output`,
  }[status];
  const parts = [stdout, stderr, ending].map((part) => part.trimEnd()).filter((part) => part !== '');
  // An object's address differs from run to run.
  return parts.join('\n').replace(/ at 0x[0-9a-f]{6,16}>/g, ' at 0x...>') || '(no output)';
}
