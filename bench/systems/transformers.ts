import { fileURLToPath } from 'node:url';
import type { WorkloadName } from '../../lib/bench/workloads/workload.js';
import { onDemand, startChild } from './child.js';
import type { System } from './system.js';

const SCRIPT = fileURLToPath(new URL('transformers_child.py', import.meta.url));

/** bfloat16 is the faster only on a CPU with instructions for it. */
const TOLERANCES = { float32: 5e-4, bfloat16: 0.3 };

/** Plain `generate` prefills a prompt once per sample, which on the long prefix is 131,072 tokens. */
export function transformers(
  workload: WorkloadName,
  python: string,
  folder: string,
  threads: number,
): System[] {
  return Object.entries(TOLERANCES).flatMap(([dtype, tolerance]) => {
    const child = onDemand(() => startChild(python, [SCRIPT, folder, dtype, String(threads)]));
    return (workload === 'group' ? [false, true] : [true]).map((prefillOnce) => ({
      name: `transformers ${dtype}${prefillOnce ? ', shared prefill' : ''}`,
      tolerance,
      run: (workload) => child.ask({ ...workload, prefillOnce }),
      close: child.close,
    }));
  });
}
