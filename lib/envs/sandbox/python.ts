// Runs each Python program in a bubblewrap of its own.

import { execFile, spawn } from 'node:child_process';
import { randomInt } from 'node:crypto';
import { readFile } from 'node:fs/promises';
import type { Duplex } from 'node:stream';
import { promisify } from 'node:util';
import { CoppiceError, messageOf } from '../../core/errors.js';
import { packagePath } from '../../core/package.js';
import { Deadline } from '../runtime/deadline.js';
import { planJail } from './bubblewrap.js';
import { watchMemory } from './memory-watch.js';
import {
  aborted,
  badTest,
  type Limits,
  type Outcome,
  Output,
  type Program,
  type Sandbox,
} from './sandbox.js';
import { seccompFilter } from './seccomp.js';

const HARNESS = packagePath('python/harness');
/** What runs a test, each after those that it imports. */
const TEST_MODULES = [
  ...['plain_data', 'handles', 'channel', 'serve_program'],
  ...['distrust', 'read_test', 'resolve_names', 'surroundings', 'run_test'],
];
/** Compiling them for each test would take longer than most tests do. */
const COMPILE = `
import marshal, sys
for name in sys.argv[2:]:
    with open(f"{sys.argv[1]}/{name}.py", "rb") as file:
        print(name, marshal.dumps(compile(file.read(), name, "exec")).hex())
`;
const START_TIMEOUT_MS = 30_000;
const MAX_REPORT_CHARS = 4096;

/** Some kernels, and root under another name, ignore the limit on processes without a word. */
const TRIAL = `
import os, resource
resource.setrlimit(resource.RLIMIT_NPROC, (1, 1))
try:
    os.fork()
except OSError:
    os._exit(0)
raise SystemExit("the limit on processes does not hold for this user")
`;

export async function openPython(limits: Limits): Promise<Sandbox> {
  const jail = await planJail(limits);
  const harness = await readFile(`${HARNESS}/run_program.py`, 'utf8');
  const compiled = await promisify(execFile)(jail.python, ['-ISc', COMPILE, HARNESS, ...TEST_MODULES]);
  const testModules = compiled.stdout.match(/.+/g)?.map((line) => line.split(' '));
  const filter = seccompFilter();

  function describeJob({ code, preamble, test, call, echo }: Program, timeLimitMs: number): string {
    const { memoryBytes, maxProcesses } = limits;
    const { mustLeaveRoot } = jail;
    return JSON.stringify({
      code,
      preamble: preamble ?? '',
      echo: echo ?? false,
      call: call ?? null,
      modules: test ? testModules : [],
      // Processes are counted by user, so each run gets its own.
      user: mustLeaveRoot ? randomInt(2 ** 30, 2 ** 31 - 2 ** 20) : null,
      memory_bytes: memoryBytes,
      // Otherwise bubblewrap's init process is of the same user, and counts, as a test's does.
      processes: maxProcesses + (mustLeaveRoot ? 0 : 1) + (test ? 1 : 0),
      cpu_seconds: Math.ceil(timeLimitMs / 1000) * maxProcesses + 1,
    });
  }

  /** File descriptor 3 takes the job in and brings the report out, 4 takes the filter in, and 5 the test. */
  async function launch(program: Program, timeLimitMs: number, signal?: AbortSignal) {
    // Detached, so that Ctrl-C reaches only us. --die-with-parent ties it to this very thread.
    const child = spawn(jail.bwrap, [...jail.args, '--seccomp', '4', '--', jail.python, '-sBc', harness], {
      env: jail.env,
      cwd: '/',
      detached: true,
      stdio: ['pipe', 'pipe', 'pipe', 'pipe', 'pipe', 'pipe'],
    });
    await new Promise((resolve, reject) => child.once('spawn', resolve).on('error', reject));
    const [input, , , control, seccomp, test] = child.stdio as unknown as Duplex[];
    for (const stream of child.stdio) stream?.on('error', () => {}); // a program need not read its input

    const output = new Output(limits.outputBytes);
    let [report, startedAt] = ['', performance.now()];
    let limit: Outcome['status'] | undefined;
    const kill = () => {
      child.kill('SIGKILL');
      control.destroy();
    };
    const exceed = (which: typeof limit) => {
      limit ??= which;
      kill();
    };
    const stopWatching = watchMemory(child.pid as number, limits.memoryBytes, () => exceed('memory-limit'));
    const deadline = new Deadline(START_TIMEOUT_MS);
    deadline.signal.addEventListener('abort', () => child.exitCode === null && exceed('time-limit'));
    control.on('data', (chunk: Buffer) => {
      if (report === '') {
        deadline.restart(timeLimitMs);
        startedAt = performance.now();
      }
      if (report.length < MAX_REPORT_CHARS) report += chunk.toString();
    });
    for (const stream of ['stdout', 'stderr'] as const) {
      child[stream].on('data', (chunk: Buffer) => {
        output.add(stream, chunk);
        if (output.hasOverflowed) exceed('output-limit');
      });
    }
    signal?.addEventListener('abort', kill);
    if (signal?.aborted) kill();
    seccomp.end(filter).resume();
    control.write(`${describeJob(program, timeLimitMs)}\n`);
    test.end(program.test && JSON.stringify(program.test)).resume();
    input.end(program.stdin ?? '');

    await new Promise((resolve) => child.once('close', resolve));
    deadline.clear();
    stopWatching();
    signal?.removeEventListener('abort', kill);
    return {
      child,
      report,
      limit,
      outcome: { ...output.texts(), durationMs: performance.now() - startedAt },
    };
  }

  return {
    trial: TRIAL,
    async run(program, timeLimitMs, signal) {
      if (signal?.aborted) throw aborted();
      const { child, report, limit, outcome } = await launch(program, timeLimitMs, signal).catch((error) =>
        Promise.reject(fault(messageOf(error))),
      );
      if (signal?.aborted) throw aborted();
      // The first line is written before any of the program runs, so the program cannot pose as a fault.
      if (report.startsWith('bad test: ')) throw badTest(report.slice('bad test: '.length).trim());
      if (!report.startsWith('started\n')) throw fault(whyNotStarted(outcome.stderr, limit === 'time-limit'));
      if (limit) return { status: limit, ...outcome };
      if (child.signalCode) throw fault(`bubblewrap was ended from outside, by ${child.signalCode}`);
      const isOk = child.exitCode === 0 && (program.test === undefined || report === 'started\npassed\n');
      return { status: isOk ? 'ok' : 'failed', ...outcome };
    },
  };
}

function whyNotStarted(stderr: string, isLate: boolean): string {
  if (isLate) return `it had not started after ${START_TIMEOUT_MS} ms`;
  const hint = /namespace|uid map|not permitted/i.test(stderr)
    ? ' (bubblewrap must be allowed to create namespaces: see docs/reference/code.md)'
    : '';
  return `${stderr.trim().slice(-1000) || 'it ended before the program started'}${hint}`;
}

function fault(reason: string): CoppiceError {
  return new CoppiceError('UNAVAILABLE', `the Python sandbox failed: ${reason}`);
}
