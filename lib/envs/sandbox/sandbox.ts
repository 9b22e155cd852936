import * as check from '../../core/check.js';
import { CoppiceError, invalid } from '../../core/errors.js';

export const LANGUAGES = ['python', 'javascript'] as const;
export type Language = (typeof LANGUAGES)[number];

export interface SandboxOptions {
  /** By the clock, from the program's first line. Default 30,000. */
  timeLimitMs?: number;
  /** Default 256 MiB for JavaScript, and 2 GiB for Python. */
  memoryBytes?: number;
  /** Of stdout and stderr together. Default 16 MiB. */
  outputBytes?: number;
  /** Python only: the size of /tmp. Default 64 MiB. */
  scratchBytes?: number;
  /** Python only: processes and threads at once. Default 16. */
  maxProcesses?: number;
  /** The interpreter, as a path or a command. Default: the system's python3. */
  python?: string;
}

export const SANDBOX_OPTIONS = [
  'timeLimitMs',
  'memoryBytes',
  'outputBytes',
  'scratchBytes',
  'maxProcesses',
  'python',
] as const;

export interface Limits extends Required<Omit<SandboxOptions, 'python'>> {}

export interface TestCode {
  source: string;
  /** The name that the task asks for, which is the program's even if a builtin or the prompt has it. */
  entry?: string;
  /** The prompt's code, whole and up to the unfinished function. The test has its own copy of the first that parses. */
  prompts?: string[];
}

export interface Call {
  /** A function, or a method of the class `Solution`. */
  name: string;
  /** A JSON list. */
  arguments: string;
  /** Whether keys such as "1" stand for Python's integers. */
  integerKeys: boolean;
}

export interface Program {
  code: string;
  /** Runs before the code. It may be prose, so its errors are ignored. */
  preamble?: string;
  /** Runs after the code, apart from it, and sees its names. The run is 'ok' only if this reaches its end. */
  test?: TestCode;
  /** Is made after the code has run. Its result is printed as a last line of JSON. */
  call?: Call;
  stdin?: string;
  /** Prints the value of a last expression, as a notebook does. */
  echo?: boolean;
}

export interface Outcome {
  status: 'ok' | 'failed' | 'time-limit' | 'memory-limit' | 'output-limit';
  stdout: string;
  stderr: string;
  /** Without the sandbox's own start. */
  durationMs: number;
}

export interface Sandbox {
  /** Resolves whatever the program does. Rejects, with a CoppiceError, only for what is not its fault. */
  run(program: Program, timeLimitMs: number, signal?: AbortSignal): Promise<Outcome>;
}

export const MIB = 2 ** 20;
const DAY_MS = 86_400_000;
/** All that QuickJS's build can address. */
const MAX_JAVASCRIPT_BYTES = 2048 * MIB;

export function limitsOf(options: SandboxOptions, language: Language): Limits {
  const isPython = language === 'python';
  const {
    timeLimitMs = 30_000,
    memoryBytes = (isPython ? 2048 : 256) * MIB,
    outputBytes = 16 * MIB,
    scratchBytes = 64 * MIB,
    maxProcesses = 16,
    python,
  } = options;
  if (python !== undefined) checkCommand('python', python);
  check.integer('memoryBytes', memoryBytes, 32 * MIB);
  return {
    timeLimitMs: check.integer('timeLimitMs', timeLimitMs, 1, DAY_MS),
    memoryBytes: isPython ? memoryBytes : Math.min(memoryBytes, MAX_JAVASCRIPT_BYTES),
    outputBytes: check.integer('outputBytes', outputBytes, 1, 256 * MIB),
    scratchBytes: check.integer('scratchBytes', scratchBytes, 1),
    maxProcesses: check.integer('maxProcesses', maxProcesses, 1, 4096),
  };
}

export function checkCommand(name: string, value: unknown): string {
  if (typeof value === 'string' && value !== '' && !value.includes('\0')) return value;
  throw invalid(name, 'a path or the name of a command', value);
}

export function aborted(): CoppiceError {
  return new CoppiceError('ABORTED', 'the call was aborted');
}

/** A test that cannot run, or checks nothing, would score all completions alike, so it is an error of the row. */
export function badTest(reason: string): CoppiceError {
  return new CoppiceError('INVALID_INPUT', `the row's test cannot be run: ${reason}`);
}
