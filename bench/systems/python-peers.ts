// transformers and CTranslate2, each in several settings: which is fastest depends on the CPU.
import type { RolloutName } from '../rollouts.js';
import { startPython } from './child.js';
import { runIn, type System } from './coppice.js';

const TRANSFORMERS_TOLERANCES = { float32: 5e-4, bfloat16: 0.3 };
/** Its child keeps every step's logits, and neither pads nor stops. */
const TRANSFORMERS_WORKLOADS: RolloutName[] = ['group', 'long-prefix', 'one-sequence'];
const CT2_TOLERANCES = { float32: 5e-4, int8: 1.5 };
const CT2_LIBRARIES = { MKL: { CT2_USE_MKL: '1', CT2_PACKED_GEMM: '1' }, oneDNN: { CT2_USE_MKL: '0' } };

/** Plain `generate` prefills a prompt once per sample, which on the long prefix is 131,072 tokens. */
export function transformers(
  workload: RolloutName,
  python: string,
  folder: string,
  threads: number,
): System[] {
  if (!TRANSFORMERS_WORKLOADS.includes(workload)) return [];
  return Object.entries(TRANSFORMERS_TOLERANCES).flatMap(([dtype, tolerance]) => {
    const { run, close } = runIn(startPython(python, 'transformers_child.py', [folder, dtype, threads]));
    return (workload === 'group' ? [false, true] : [true]).map((prefillOnce) => ({
      name: `transformers ${dtype}${prefillOnce ? ', shared prefill' : ''}`,
      tolerance,
      run: (workload) => run({ ...workload, prefillOnce }),
      close,
    }));
  });
}

/** `folder` holds the converted model. The threads share each product, or each takes some of the prompts. */
export function ctranslate2(python: string, folder: string, threads: number): System[] {
  return Object.entries(CT2_TOLERANCES).flatMap(([precision, tolerance]) =>
    Object.entries(CT2_LIBRARIES).flatMap(([library, env]) =>
      [...new Set([1, threads])].map((replicas): System => {
        const args = [folder, precision, replicas, threads / replicas];
        const child = startPython(python, 'ctranslate2_child.py', args, env);
        const settings = `${library} inter_threads=${replicas}`;
        return { name: `CTranslate2 ${precision}`, settings, tolerance, ...runIn(child) };
      }),
    ),
  );
}
