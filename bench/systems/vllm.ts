// vLLM's CPU build, compiled and with its prefix cache. Its engine runs in the child, whose memory is then all of it.
import { BYTES_PER_VALUE } from '../../lib/bench/inputs.js';
import type { ModelShape } from '../../lib/bench/shapes.js';
import type { Workload } from '../../lib/bench/workloads/workload.js';
import * as s from '../../lib/core/schema.js';
import { blocksNeeded } from '../rollouts.js';
import { choices } from '../script.js';
import { startPython } from './child.js';
import { runIn, type System } from './coppice.js';

const DTYPES = {
  float32: { tolerance: 5e-4, bytes: BYTES_PER_VALUE.f32 },
  float16: { tolerance: 0.03, bytes: BYTES_PER_VALUE.f16 },
  bfloat16: { tolerance: 0.3, bytes: BYTES_PER_VALUE.bf16 },
};
/** The least that it takes. Each sample computes the prompt's last block again, so the default of 128 is far slower. */
const BLOCK_SIZE = 32;
/** The same for every workload, so that one compilation serves all. */
const MAX_LENGTH = 4096;

export const VLLM_FIELDS = {
  vllmPython: s.option(s.string, 'with vllm', { argument: 'path', shown: '--python' }),
  vllmDtypes: choices('to try', ['float32', 'float16', 'bfloat16'], ['float32']),
  vllmPreload: s.option(s.string, "its LD_PRELOAD: tcmalloc and Intel's OpenMP", { argument: 'paths' }),
};

type Options = s.OutputOf<typeof VLLM_FIELDS> & { python: string; threads: number };

export function vllm(folder: string, workload: Workload, shape: ModelShape, options: Options): System[] {
  const { python, vllmPython = python, vllmPreload, threads } = options;
  const env = {
    VLLM_ENABLE_V1_MULTIPROCESSING: '0',
    VLLM_HOST_IP: '127.0.0.1',
    GLOO_SOCKET_IFNAME: 'lo',
    VLLM_NO_USAGE_STATS: '1',
    VLLM_LOGGING_LEVEL: 'ERROR',
    OMP_NUM_THREADS: `${threads}`,
    ...(vllmPreload && { LD_PRELOAD: vllmPreload }),
  };
  const length = Math.min(MAX_LENGTH, shape.contextLength);
  const tokens = Math.max(blocksNeeded(workload, BLOCK_SIZE) * BLOCK_SIZE, length + BLOCK_SIZE);
  return options.vllmDtypes.map((dtype) => {
    const { tolerance, bytes } = DTYPES[dtype];
    const settings = {
      dtype,
      block_size: BLOCK_SIZE,
      kv_cache_memory_bytes: tokens * 2 * shape.layers * shape.kvHeads * shape.headDim * bytes,
      max_model_len: length,
      max_num_seqs: 256,
      enable_prefix_caching: true,
      enable_chunked_prefill: false,
      disable_log_stats: true,
    };
    const child = startPython(vllmPython, 'vllm_child.py', [folder, JSON.stringify(settings)], env);
    return { name: `vLLM ${dtype}`, tolerance, ...runIn(child) };
  });
}
