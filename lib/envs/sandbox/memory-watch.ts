// A resource limit holds for one process, and a cgroup needs privileges, so the total is watched from outside.
import { readdir, readFile } from 'node:fs/promises';

const INTERVAL_MS = 100;

/** Calls `onExcess` if the processes under `pid` together hold more than the limit. Returns what stops it. */
export function watchMemory(pid: number, limitBytes: number, onExcess: () => void): () => void {
  let isStopped = false;
  async function look(): Promise<void> {
    const sizes = await Promise.all((await descendants(`${pid}`)).map(residentBytes));
    if (isStopped) return;
    if (sizes.reduce((sum, size) => sum + size, 0) > limitBytes) onExcess();
    else timer.refresh();
  }
  const timer = setTimeout(look, INTERVAL_MS);
  return () => {
    isStopped = true;
    clearTimeout(timer);
  };
}

/** Any process may be gone by the time it is read. */
const read = (path: string) => readFile(`/proc/${path}`, 'latin1').catch(() => '');

async function descendants(pid: string): Promise<string[]> {
  const threads = await readdir(`/proc/${pid}/task`).catch(() => []);
  const lists = await Promise.all(threads.map((thread) => read(`${pid}/task/${thread}/children`)));
  const children = lists.join(' ').match(/\d+/g) ?? [];
  return [...children, ...(await Promise.all(children.map(descendants))).flat()];
}

/** Its proportional share where that can be read, since forks have most pages in common. */
async function residentBytes(pid: string): Promise<number> {
  const found =
    /^Pss:\s+(\d+)/m.exec(await read(`${pid}/smaps_rollup`)) ??
    /^VmRSS:\s+(\d+)/m.exec(await read(`${pid}/status`));
  return 1024 * Number(found?.[1] ?? 0);
}
