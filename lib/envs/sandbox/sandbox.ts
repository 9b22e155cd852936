// What a sandbox takes and gives, in either language.

import { CoppiceError } from '../../core/errors.js';
import * as s from '../../core/schema.js';
import { COMMAND } from '../built-in.js';

export const MIB = 2 ** 20;
const DAY_MS = 86_400_000;
/** For a sandbox to start, so that a loop meets its time limit, which scores 0, before the call's deadline. */
export const SANDBOX_MARGIN_MS = 60_000;

export const LANGUAGE = s.oneOf(['python', 'javascript']);
export type Language = s.Output<typeof LANGUAGE>;

export const SANDBOX = {
  /** By the clock, from the program's first line. Default 30,000. */
  timeLimitMs: s.optional(s.integer(1, DAY_MS), 30_000),
  /** Default 256 MiB for JavaScript, and 2 GiB for Python. */
  memoryBytes: s.optional(s.integer(32 * MIB)),
  /** Of stdout and stderr together. Default 16 MiB. */
  outputBytes: s.optional(s.integer(1, 256 * MIB), 16 * MIB),
  /** Python only: the size of /tmp. Default 64 MiB. */
  scratchBytes: s.optional(s.count, 64 * MIB),
  /** Python only: processes and threads at once. Default 16. */
  maxProcesses: s.optional(s.integer(1, 4096), 16),
  /** The interpreter, as a path or a command. Default: the system's python3. */
  python: s.optional(COMMAND),
};

export type SandboxOptions = s.InputOf<typeof SANDBOX>;
export type Limits = s.OutputOf<typeof SANDBOX> & { memoryBytes: number };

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
  /** A program that must succeed before any other is run. */
  trial: string;
  /** Resolves whatever the program does. Rejects, with a CoppiceError, only for what is not its fault. */
  run(program: Program, timeLimitMs: number, signal?: AbortSignal): Promise<Outcome>;
}

export function aborted(): CoppiceError {
  return new CoppiceError('ABORTED', 'the call was aborted');
}

/** A test that cannot run, or checks nothing, would score all completions alike, so it is an error of the row. */
export function badTest(reason: string): CoppiceError {
  return new CoppiceError('INVALID_INPUT', `the row's test cannot be run: ${reason}`);
}

export type Stream = 'stdout' | 'stderr';

/** A program's output, up to a limit on both streams together. */
export class Output {
  // One buffer a stream: a list of chunks would take far more memory than a flood of short lines holds.
  private readonly buffers = { stdout: Buffer.alloc(0), stderr: Buffer.alloc(0) };
  private readonly lengths = { stdout: 0, stderr: 0 };
  hasOverflowed = false;

  constructor(private readonly limitBytes: number) {}

  add(stream: Stream, chunk: Buffer): void {
    const kept = Math.min(chunk.length, this.limitBytes - this.lengths.stdout - this.lengths.stderr);
    if (kept < chunk.length) this.hasOverflowed = true;
    const length = this.lengths[stream] + kept;
    if (length > this.buffers[stream].length) {
      this.buffers[stream] = Buffer.concat([this.buffers[stream]], Math.min(2 * length, this.limitBytes));
    }
    chunk.copy(this.buffers[stream], this.lengths[stream], 0, kept);
    this.lengths[stream] = length;
  }

  texts(): Record<Stream, string> {
    const text = (stream: Stream) => this.buffers[stream].toString('utf8', 0, this.lengths[stream]);
    return { stdout: text('stdout'), stderr: text('stderr') };
  }
}
