import * as check from '../../core/check.js';
import { defineBuiltIn } from '../built-in.js';
import type { InteractiveEnvironment } from '../define.js';
import { fencedBlocks } from '../rewards/code/extract.js';
import { math } from '../rewards/index.js';
import { sandboxes } from '../sandbox/open.js';
import {
  LANGUAGES,
  type Language,
  type Limits,
  limitsOf,
  type Outcome,
  SANDBOX_OPTIONS,
  type SandboxOptions,
} from '../sandbox/sandbox.js';
import { withTools } from '../tools/with-tools.js';
import { lastTurnScoredBy, versionWith } from './last-turn.js';

export interface InterpreterOptions extends SandboxOptions {
  /** Default 'python'. */
  language?: Language;
  /** Default 8. */
  maxTurns?: number;
  /** Of one turn. They run one after another. Default 4. */
  maxCalls?: number;
  /** Longer results lose their middle. Default 4,000. */
  maxResultChars?: number;
  /** Put before a prompt that has no system message. The default asks for the answer in \boxed{}. */
  system?: string;
}

const SYSTEM =
  'Solve the problem step by step. You may run code with the code_interpreter tool. ' +
  'End with the final answer in \\boxed{}.';
const NAMES = { python: 'Python', javascript: 'JavaScript' };
/** For each call's sandbox to start, so that the time limit comes before the deadline. */
const MARGIN_MS = 60_000;

/** ReTool: the policy may run code while it works, and its last turn is scored as by `math`. */
export const interpreter = defineBuiltIn({
  name: 'interpreter',
  version: versionWith(1, math),
  options: ['language', 'maxTurns', 'maxCalls', 'maxResultChars', 'system', ...SANDBOX_OPTIONS],
  operational: ['python'],
  create(options: InterpreterOptions): InteractiveEnvironment<unknown> {
    const { language = 'python', maxTurns = 8, maxCalls = 4, maxResultChars, system = SYSTEM } = options;
    const limits = limitsOf(options, check.oneOf('language', language, LANGUAGES));
    const stepMs = check.integer('maxCalls', maxCalls, 1) * (limits.timeLimitMs + MARGIN_MS);
    const sandboxFor = sandboxes(options);
    const scorer = math();
    let previous: Promise<unknown> = Promise.resolve();

    async function run(text: string, signal: AbortSignal): Promise<string> {
      const code = text.trimStart().startsWith('```') ? (fencedBlocks(text)[0]?.code ?? text) : text;
      const sandbox = await sandboxFor(language);
      return observation(await sandbox.run({ code, echo: true }, limits.timeLimitMs, signal), limits);
    }

    return withTools<unknown>({
      tools: {
        code_interpreter: {
          description: `Runs a ${NAMES[language]} program and returns what it prints. Nothing is kept between calls.`,
          parameters: {
            type: 'object',
            properties: { code: { type: 'string', description: 'The program.' } },
            required: ['code'],
          },
          run({ code }, { signal }) {
            // In turn, so that a worker never holds more than one sandbox's memory.
            const result = previous.then(() => run(code as string, signal));
            previous = result.catch(() => {});
            return result;
          },
        },
      },
      system,
      maxTurns,
      maxCalls,
      maxResultChars,
      callsPerWorker: 1,
      timeoutMs: Math.min(stepMs, check.INT32_MAX),
      weights: scorer.weights,
      async setUp() {
        await sandboxFor(language);
        await scorer.setUp?.();
      },
      reward: lastTurnScoredBy(scorer),
    });
  },
  checkAnswer: (answer) => math.builtIn.checkAnswer?.(answer, {}),
});

function observation({ status, stdout, stderr }: Outcome, limits: Limits): string {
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
