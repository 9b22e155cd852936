import { execFile, execFileSync, spawn } from 'node:child_process';
import { chmodSync, cpSync, mkdirSync, writeFileSync } from 'node:fs';
import { type AddressInfo, createServer } from 'node:net';
import { dirname, join } from 'node:path';
import { promisify } from 'node:util';
import { Worker } from 'node:worker_threads';
import { afterEach, beforeEach, expect, onTestFinished, test, vi } from 'vitest';
import { packagePath } from '../../../lib/core/package.js';
import { sandboxes } from '../../../lib/envs/sandbox/open.js';
import type { SandboxOptions } from '../../../lib/envs/sandbox/sandbox.js';
import { bundledScript } from '../../script.js';
import { temporaryFolder } from './folder.js';
import { findPython, MIB, needsBubblewrap, PATIENTLY, sleeper } from './support.js';

const folder = temporaryFolder();
const LIMITS = { memoryBytes: 128 * MIB, outputBytes: 10_000, scratchBytes: MIB, maxProcesses: 4 };
const small = sandboxes(LIMITS);
const run = async (code: string, ms = 20_000, signal?: AbortSignal) =>
  (await small('python')).run({ code }, ms, signal);
const open = (options: SandboxOptions) => sandboxes(options)('python');

const COUNT_FORKS = `
import os, time
forks = 0
try:
    while forks < 10:
        if os.fork() == 0:
            time.sleep(60)
            os._exit(0)
        forks += 1
finally:
    print(forks)`;

beforeEach(needsBubblewrap);
afterEach(() => void vi.unstubAllEnvs());

test('hides host files and the environment', async () => {
  const secret = join(folder, 'secret');
  writeFileSync(secret, 'hidden');
  vi.stubEnv('COPPICE_TEST_SECRET', 'hidden');
  expect((await run(`open(${JSON.stringify(secret)})`)).stderr).toContain('FileNotFoundError');
  const { stdout } = await (await open({})).run({ code: 'import os; print(os.environ)' }, 20_000);
  expect(stdout).toContain('PYTHONHASHSEED');
  expect(stdout).not.toContain('hidden');
});

test("cannot reach the host's loopback", async () => {
  const server = createServer((socket) => socket.destroy());
  await new Promise<void>((resolve) => server.listen(0, '127.0.0.1', resolve));
  onTestFinished(() => void server.close());
  const code = `import socket; socket.create_connection(("127.0.0.1", ${(server.address() as AddressInfo).port}))`;
  await promisify(execFile)('python3', ['-c', code]);
  expect((await run(code)).stderr).toContain('ConnectionRefusedError');
});

test('bounds time, memory, output and processes', async () => {
  expect(await run('while True: pass', 100)).toMatchObject({ status: 'time-limit' });
  expect((await run('bytearray(50 << 20)')).status).toBe('ok');
  expect((await run('bytearray(150 << 20)')).stderr).toContain('MemoryError');
  expect(await run('while True: print("x")')).toMatchObject({
    status: 'output-limit',
    stdout: 'x\n'.repeat(5000),
  });
  expect((await run(COUNT_FORKS)).stdout).toBe('3\n');
});

test('bounds the memory of all its processes together', async () => {
  const code = 'import os, time\nos.fork(); os.fork()\nheld = b"x" * (40 << 20)\ntime.sleep(60)';
  expect((await run(code)).status).toBe('memory-limit');
});

test('has only bounded scratch space, which is new each time', async () => {
  const code = `
import errno, os
print(os.listdir())
for path in ["a", "/dev/shm/a", "/a", "/dev/a"]:
    try:
        with open(path, "wb") as file: file.write(bytes(2 << 20))
    except OSError as error: print(errno.errorcode[error.errno])
os.memfd_create("a")`;
  for (const { stdout, stderr } of [await run(code), await run(code)]) {
    expect(stdout).toBe('[]\nENOSPC\nENOSPC\nEROFS\nEROFS\n');
    expect(stderr).toContain('PermissionError');
  }
});

test('allows threads and pools, but no unusual kinds of socket', async () => {
  const code = `
import multiprocessing, socket
def square(x): return x * x
with multiprocessing.get_context("fork").Pool(2) as pool: print(pool.map(square, [2, 3]))
socket.socket(socket.AF_NETLINK, socket.SOCK_RAW)`;
  const { stdout, stderr } = await (await open({})).run({ code }, 20_000);
  expect(stdout).toBe('[4, 9]\n');
  expect(stderr).toContain('PermissionError');
});

test('gives the same output each time, without paths of the host', async () => {
  const code = 'import json, random\nprint(hash("a"), random.random())\njson.loads("")';
  const [first, second] = [await run(code), await run(code)];
  expect(first.stdout).toBe(second.stdout);
  expect(first.stderr).toMatch(
    /^Traceback.*\n {2}File "main.py", line 3, in <module>\n {4}json.loads\(""\)\njson\..*\n$/,
  );
});

test.for(['exit', 'abort', 'terminated worker', 'SIGKILL'])('descendants end on %s', async (ending) => {
  const sleep = sleeper();
  const code = `${sleep.start(', start_new_session=True')}\nimport time; time.sleep(${ending === 'exit' ? 0 : 90})`;
  const script = bundledScript(`import { sandboxes } from './envs/sandbox/open.js';
    await (await sandboxes({})('python')).run({ code: ${JSON.stringify(code)} }, 90000);`);
  const started = () => expect.poll(sleep.isAlive, PATIENTLY).toBe(true);
  if (ending === 'exit') expect((await run(code)).status).toBe('ok');
  else if (ending === 'abort') {
    const controller = new AbortController();
    const running = run(code, 90_000, controller.signal);
    await started();
    controller.abort();
    await expect(running).rejects.toMatchObject({ code: 'ABORTED' });
  } else if (ending === 'SIGKILL') {
    const child = spawn(process.execPath, [script]);
    await started().finally(() => child.kill('SIGKILL'));
  } else {
    const worker = new Worker(script);
    await started().finally(() => worker.terminate());
  }
  await expect.poll(sleep.isAlive, PATIENTLY).toBe(false);
});

test('confines the programs of an ordinary user too', async ({ skip }) => {
  if (process.getuid?.() !== 0) skip('the other tests have run as one');
  const copy = join(folder, 'package');
  for (const path of ['python/harness', 'package.json', 'node_modules/valibot']) {
    cpSync(packagePath(path), join(copy, path), { recursive: true, dereference: true });
  }
  const code = `import os; print(os.path.exists(${JSON.stringify(copy)}), flush=True)${COUNT_FORKS}`;
  const source = `import { sandboxes } from './envs/sandbox/open.js';
    process.setgid(65534); process.setuid(65534);
    const sandbox = await sandboxes(${JSON.stringify(LIMITS)})('python');
    process.stdout.write((await sandbox.run({ code: ${JSON.stringify(code)} }, 20000)).stdout);`;
  const script = bundledScript(source, copy);
  chmodSync(dirname(script), 0o755);
  const options = { cwd: copy, env: { PATH: '/usr/local/bin:/usr/bin:/bin' } };
  const { stdout } = await promisify(execFile)(process.execPath, [script], options);
  expect(stdout).toBe('False\n3\n');
});

test("shows a venv's packages, and not the project around them", async () => {
  const project = join(folder, 'project');
  execFileSync('python3', ['-m', 'venv', '--without-pip', project]);
  const python = join(project, 'bin/python');
  const packages = execFileSync(python, ['-c', 'import site; print(site.getsitepackages()[0], end="")']);
  writeFileSync(join(packages.toString(), 'mine.py'), 'value = 7');
  writeFileSync(join(project, 'answers'), '');
  const code = 'import mine, os, sys; print(mine.value, os.path.exists(sys.prefix + "/answers"))';
  expect((await (await open({ python })).run({ code }, 20_000)).stdout).toBe('7 False\n');
});

test('refuses to open without bubblewrap or an interpreter', async () => {
  const refusal = (message: RegExp) => ({ code: 'UNAVAILABLE', message: expect.stringMatching(message) });
  const python = findPython();
  await expect(open({ python: join(folder, 'absent') })).rejects.toMatchObject(
    refusal(/python: .*absent.*ENOENT/),
  );
  vi.stubEnv('PATH', folder);
  await expect(open({ python })).rejects.toMatchObject(refusal(/apt-get install bubblewrap/));
});

test('a sandbox that breaks later is an error, not a failed program', async () => {
  const real = execFileSync('sh', ['-c', 'command -v bwrap']).toString().trim();
  const bin = join(folder, 'bin');
  const fake = (body: string) => writeFileSync(join(bin, 'bwrap'), `#!/bin/sh\n${body}\n`, { mode: 0o755 });
  mkdirSync(bin);
  vi.stubEnv('PATH', `${bin}:${process.env.PATH}`);
  // As bubblewrap before 0.7, whose scratch space would have no bound.
  fake(`[ "$1" = --help ] || exec '${real}' "$@"`);
  const sandbox = await open({});
  expect((await sandbox.run({ code: 'open("a", "w")' }, 20_000)).stderr).toContain('Read-only');

  fake('echo "bwrap: No permissions to create new namespace" >&2; [ "$1" = --help ]');
  const message = expect.stringMatching(/No permissions.*must be allowed/);
  await expect(sandbox.run({ code: '' }, 20_000)).rejects.toMatchObject({ code: 'UNAVAILABLE', message });
  await expect(open({})).rejects.toMatchObject({ code: 'UNAVAILABLE', message });
});
