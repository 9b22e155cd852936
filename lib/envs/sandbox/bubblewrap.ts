// What a Python program may see: its interpreter, and bubblewrap's arguments.

import { execFile } from 'node:child_process';
import { existsSync, readFileSync } from 'node:fs';
import { realpath } from 'node:fs/promises';
import { delimiter, dirname, isAbsolute, join } from 'node:path';
import { promisify } from 'node:util';
import type { Limits } from './sandbox.js';
import { MIB } from './sandbox.js';

/** Not all of /usr: containers keep their application, and its answers, in /usr/src. */
const SYSTEM = [
  ...['/bin', '/lib', '/lib64', '/usr/bin', '/usr/lib', '/usr/lib64', '/usr/share/zoneinfo'],
  ...['/etc/alternatives', '/etc/ld.so.cache'],
];
/** Where the system's interpreter keeps what pip installs. */
const SYSTEM_PACKAGES = ['/usr/local/lib', '/usr/local/lib64'];
const NOBODY = '65534';

/** `args` go up to the command, without the seccomp filter. `env` is whole, and also that of bubblewrap's own processes. */
export async function planJail(limits: Limits) {
  const python = await findInstallation(limits.python);
  const bwrap = findBubblewrap();
  const { stdout: help } = await promisify(execFile)(bwrap, ['--help']);
  // Before 0.7 a tmpfs cannot be given a size, and none is safer than an unbounded one.
  const scratch = (path: string, bytes: number) =>
    help.includes('--size') ? ['--perms', '1777', '--size', `${bytes}`, '--tmpfs', path] : ['--dir', path];
  // The kernel exempts root from the limit on processes, so the program must become another user.
  const mustLeaveRoot = isHostRoot();
  const args = [
    ...['--unshare-pid', '--unshare-net', '--unshare-ipc', '--unshare-uts', '--unshare-cgroup-try'],
    ...['--die-with-parent', '--new-session', '--hostname', 'sandbox', '--cap-drop', 'ALL'],
    ...(mustLeaveRoot
      ? ['--cap-add', 'CAP_SETUID', '--cap-add', 'CAP_SETGID']
      : ['--unshare-user', '--uid', NOBODY, '--gid', NOBODY]),
    ...['--dev', '/dev', ...scratch('/dev/shm', MIB), ...scratch('/tmp', limits.scratchBytes)],
    ...readOnlyFiles(python),
    ...['--remount-ro', '/dev', '--remount-ro', '/', '--chdir', '/tmp'],
  ];
  const env = {
    PATH: `${dirname(python.executable)}:/usr/bin:/bin`,
    HOME: '/tmp',
    LANG: 'C.UTF-8',
    PYTHONHASHSEED: '0',
    PYTHONUTF8: '1',
    // A thread for each core would use up the processes and the address space.
    OMP_NUM_THREADS: '1',
    OPENBLAS_NUM_THREADS: '1',
    MKL_NUM_THREADS: '1',
    MALLOC_ARENA_MAX: '1',
  };
  return { bwrap, python: python.executable, args, env, mustLeaveRoot };
}

function readOnlyFiles({ executable, binary, libraries }: Installation): string[] {
  const shown: string[] = [];
  const isShown = (path: string) => shown.some((folder) => `${path}/`.startsWith(`${folder}/`));
  const packages = binary.startsWith('/usr/') ? SYSTEM_PACKAGES : [];
  for (const path of [...SYSTEM, ...packages, ...libraries, binary]) {
    if (existsSync(path) && !isShown(path)) shown.push(path);
  }
  // Left to itself, bubblewrap may make a parent folder that only its owner can enter.
  const args = shown.flatMap((path) => ['--dir', dirname(path), '--ro-bind', path, path]);
  return isShown(executable)
    ? args
    : [...args, '--dir', dirname(executable), '--symlink', binary, executable];
}

function findBubblewrap(): string {
  if (process.platform !== 'linux')
    throw new Error(`bubblewrap needs Linux, and this is ${process.platform}`);
  const folders = (process.env.PATH ?? '').split(delimiter).filter(isAbsolute);
  const found = folders.map((folder) => join(folder, 'bwrap')).find(existsSync);
  if (!found) throw new Error('bwrap is not on the PATH. Install it: apt-get install bubblewrap');
  return found;
}

/** Root of a rootless container is an ordinary user to the kernel, and has few ids to change to. */
function isHostRoot(): boolean {
  if (process.getuid?.() !== 0) return false;
  const map = '/proc/self/uid_map';
  return !existsSync(map) || /^\s*0\s+0\s+4294967295\s*$/.test(readFileSync(map, 'utf8'));
}

/** Where an interpreter lives, behind any shim or link. */
interface Installation {
  /** What to start: a venv is recognised by this path. */
  executable: string;
  /** The file that it links to, or itself. */
  binary: string;
  /** Its libraries. Never a whole prefix, which may be a project or a home folder. */
  libraries: string[];
}

const SYSTEM_PYTHON = '/usr/bin/python3';
const DESCRIBE =
  'import sys; print(sys.executable, sys.prefix, sys.base_prefix, sys.base_exec_prefix, sep="\\0", end="")';

async function findInstallation(python?: string): Promise<Installation> {
  const command = python ?? (existsSync(SYSTEM_PYTHON) ? SYSTEM_PYTHON : 'python3');
  try {
    const { stdout } = await promisify(execFile)(command, ['-I', '-c', DESCRIBE], { timeout: 30_000 });
    const [executable, ...prefixes] = stdout.split('\0');
    const libraries = [...new Set(prefixes)].flatMap((prefix) =>
      ['lib', 'lib64', 'pyvenv.cfg'].map((name) => join(prefix, name)),
    );
    return { executable, binary: await realpath(executable), libraries };
  } catch (cause) {
    const { code, stderr } = cause as { code?: unknown; stderr?: string };
    const reason = stderr?.trim() || code;
    throw new Error(`python: expected a Python 3 interpreter, got '${command}' (${reason})`, { cause });
  }
}
