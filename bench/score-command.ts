import { execFile } from 'node:child_process';
import { rm } from 'node:fs/promises';
import { fileURLToPath } from 'node:url';
import { promisify } from 'node:util';
import { timed } from './measure.js';

const MAIN = fileURLToPath(new URL('../dist/cli/main.js', import.meta.url));
const REPORT_PEAK =
  "data:text/javascript,process.on('exit',()=>console.error('peak',process.resourceUsage().maxRSS))";

/** Runs the built `coppice score` into an empty `out`. The time and the memory are those of the whole process. */
export async function runScore(out: string, flags: string[]) {
  await rm(out, { recursive: true, force: true });
  const args = ['--import', REPORT_PEAK, MAIN, 'score', '--out', out, '--json', ...flags];
  const { seconds, result } = await timed(() => promisify(execFile)(process.execPath, args));
  const peakBytes = 1024 * Number([...result.stderr.matchAll(/^peak (\d+)$/gm)].at(-1)?.[1]);
  return { seconds, peakBytes, summary: JSON.parse(result.stdout) as Record<string, number> };
}
