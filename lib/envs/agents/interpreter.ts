// A tool that runs the policy's code in a sandbox.

import pLimit from 'p-limit';
import type * as s from '../../core/schema.js';
import type { Implementation } from '../built-in.js';
import type { INTERPRETER } from '../options.js';
import { fencedBlocks } from '../rewards/code/extract.js';
import { checkMathAnswer, gradeMath } from '../rewards/math/reward.js';
import { sandboxes } from '../sandbox/open.js';
import type { Outcome } from '../sandbox/sandbox.js';
import { scoreLastTurn, textTool, withTools } from '../tools/with-tools.js';

const SYSTEM =
  'Solve the problem step by step. You may run code with the code_interpreter tool. ' +
  'End with the final answer in \\boxed{}.';
const NAMES = { python: 'Python', javascript: 'JavaScript' };

export const interpreter: Implementation<typeof INTERPRETER> = {
  create(options) {
    const { language, maxCalls, maxResultChars, system = SYSTEM } = options;
    const sandboxFor = sandboxes(options);
    // So that a worker never holds more than one sandbox's memory.
    const inTurn = pLimit(1);

    async function run(text: string, signal: AbortSignal): Promise<string> {
      const code = text.trimStart().startsWith('```') ? (fencedBlocks(text)[0]?.code ?? text) : text;
      const sandbox = await sandboxFor(language);
      return describeOutcome(await sandbox.run({ code, echo: true }, options.timeLimitMs, signal), options);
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
      setUp: async () => void (await sandboxFor(language)),
      reward: scoreLastTurn(gradeMath),
    });
  },
  checkAnswer: checkMathAnswer,
};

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
