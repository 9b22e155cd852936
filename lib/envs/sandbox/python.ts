import { execFile, spawn } from 'node:child_process';
import { randomInt } from 'node:crypto';
import { readFile } from 'node:fs/promises';
import type { Duplex } from 'node:stream';
import { fileURLToPath, pathToFileURL } from 'node:url';
import { promisify } from 'node:util';
import { CoppiceError, messageOf } from '../../core/errors.js';
import { packagePath } from '../../core/package.js';
import { type Jail, planJail } from './bubblewrap.js';
import { findInstallation } from './installation.js';
import { watchMemory } from './memory-watch.js';
import { Output } from './output.js';
import { aborted, badTest, type Limits, type Outcome, type Program, type Sandbox } from './sandbox.js';
import { seccompFilter } from './seccomp.js';

const HARNESS = pathToFileURL(packagePath('python/harness/'));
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
  const installation = await findInstallation(limits.python);
  const jail = await planJail(installation, limits.scratchBytes);
  const { executable } = installation;
  const harness = await readFile(new URL('run_program.py', HARNESS), 'utf8');
  const compiled = await promisify(execFile)(executable, [
    '-ISc',
    COMPILE,
    fileURLToPath(HARNESS),
    ...TEST_MODULES,
  ]);
  const modules = compiled.stdout
    .trim()
    .split('\n')
    .map((line) => line.split(' '));
  return new PythonSandbox(jail, [executable, '-sBc', harness], modules, limits);
}

/**
 * Starts bubblewrap afresh for each program.
 * File descriptor 3 takes the job in and brings the report out, and 5 takes the test in.
 */
class PythonSandbox implements Sandbox {
  readonly trial = TRIAL;
  private readonly filter = seccompFilter();

  constructor(
    private readonly jail: Jail,
    private readonly command: string[],
    private readonly testModules: string[][],
    private readonly limits: Limits,
  ) {}

  async run(program: Program, timeLimitMs: number, signal?: AbortSignal): Promise<Outcome> {
    if (signal?.aborted) throw aborted();
    const ended = await this.launch(program, timeLimitMs, signal).catch((error) => {
      throw fault(messageOf(error));
    });
    if (signal?.aborted) throw aborted();
    const { report, output, exitCode, killedBy, limit, durationMs } = ended;
    const [stdout, stderr] = [output.text('stdout'), output.text('stderr')];
    // The first line is written before any of the program runs, so the program cannot pose as a fault.
    if (report.startsWith('bad test: ')) throw badTest(report.slice('bad test: '.length).trim());
    if (!report.startsWith('started\n')) throw fault(whyNotStarted(stderr, limit === 'time-limit'));
    const outcome = { stdout, stderr, durationMs };
    if (limit) return { status: limit, ...outcome };
    if (killedBy) throw fault(`bubblewrap was ended from outside, by ${killedBy}`);
    const isOk = exitCode === 0 && (program.test === undefined || report === 'started\npassed\n');
    return { status: isOk ? 'ok' : 'failed', ...outcome };
  }

  private job({ code, preamble, test, call, echo }: Program, timeLimitMs: number): string {
    const { memoryBytes, maxProcesses } = this.limits;
    const { mustLeaveRoot } = this.jail;
    return JSON.stringify({
      code,
      preamble: preamble ?? '',
      echo: echo ?? false,
      call: call ?? null,
      modules: test ? this.testModules : [],
      // Processes are counted by user, so each run gets its own.
      user: mustLeaveRoot ? randomInt(2 ** 30, 2 ** 31 - 2 ** 20) : null,
      memory_bytes: memoryBytes,
      // Otherwise bubblewrap's init process is of the same user, and counts, as a test's does.
      processes: maxProcesses + (mustLeaveRoot ? 0 : 1) + (test ? 1 : 0),
      cpu_seconds: Math.ceil(timeLimitMs / 1000) * maxProcesses + 1,
    });
  }

  private async launch(program: Program, timeLimitMs: number, signal?: AbortSignal) {
    const { bwrap, args, env } = this.jail;
    // Detached, so that Ctrl-C reaches only us. --die-with-parent ties it to this very thread.
    const child = spawn(bwrap, [...args, '--seccomp', '4', '--', ...this.command], {
      env,
      cwd: '/',
      detached: true,
      stdio: ['pipe', 'pipe', 'pipe', 'pipe', 'pipe', 'pipe'],
    });
    await new Promise((resolve, reject) => child.once('spawn', resolve).on('error', reject));
    const [input, , , control, filter, test] = child.stdio as unknown as Duplex[];
    for (const stream of child.stdio) stream?.on('error', () => {}); // a program need not read its input

    const output = new Output(this.limits.outputBytes);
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
    const stopWatching = watchMemory(child.pid as number, this.limits.memoryBytes, () =>
      exceed('memory-limit'),
    );
    const expire = () => child.exitCode === null && exceed('time-limit');
    // If this thread was busy, an exit that came in time is still in its queue: let that be read first.
    const expireIn = (ms: number) => setTimeout(() => setImmediate(expire), ms);
    let timer = expireIn(START_TIMEOUT_MS);
    control.on('data', (chunk: Buffer) => {
      if (report === '') {
        clearTimeout(timer);
        [timer, startedAt] = [expireIn(timeLimitMs), performance.now()];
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
    filter.end(this.filter).resume();
    control.write(`${this.job(program, timeLimitMs)}\n`);
    test.end(program.test && JSON.stringify(program.test)).resume();
    input.end(program.stdin ?? '');

    const [exitCode, killedBy] = await new Promise<[number | null, string | null]>((resolve) =>
      child.once('close', (...ending) => resolve(ending)),
    );
    clearTimeout(timer);
    stopWatching();
    signal?.removeEventListener('abort', kill);
    return { report, output, exitCode, killedBy, limit, durationMs: performance.now() - startedAt };
  }
}

function whyNotStarted(stderr: string, isLate: boolean): string {
  if (isLate) return `it had not started after ${START_TIMEOUT_MS} ms`;
  const hint = /namespace|uid map|not permitted/i.test(stderr)
    ? ' (bubblewrap must be allowed to create namespaces: see docs/code.md)'
    : '';
  return `${stderr.trim().slice(-1000) || 'it ended before the program started'}${hint}`;
}

function fault(reason: string): CoppiceError {
  return new CoppiceError('UNAVAILABLE', `the Python sandbox failed: ${reason}`);
}
