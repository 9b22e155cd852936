// OpenVINO GenAI's continuous batching, in new processes for each run, since nothing empties its prefix cache.
import { existsSync } from 'node:fs';
import { join } from 'node:path';
import { isDeepStrictEqual } from 'node:util';
import type { Workload } from '../../lib/bench/workloads/workload.js';
import { sumBy } from '../../lib/core/lists.js';
import * as s from '../../lib/core/schema.js';
import { blocksNeeded } from '../rollouts.js';
import { choices, refuse } from '../script.js';
import { startPython } from './child.js';
import { type Outcome, runIn, type System } from './coppice.js';

const TOLERANCES = { fp32: 0.03, fp16: 0.03, int8: 0.3, int4: 1.5 };
const BLOCK_SIZE = 32;

export const OPENVINO_FIELDS = {
  openvinoPython: s.option(s.string, 'with openvino-genai', { argument: 'path', shown: '--python' }),
  openvinoModels: s.option(
    s.string,
    "the same model's exports, in folders named after their weight formats",
    {
      argument: 'folder',
    },
  ),
  openvinoWeights: choices('formats', ['fp32', 'fp16', 'int8', 'int4'], ['fp32', 'fp16', 'int8']),
  openvinoKv: choices('KV precisions', ['f16', 'u8', 'f32'], ['f16']),
  openvinoProperties: s.option(s.string, 'further properties of its CPU plugin', {
    default: '{}',
    argument: 'json',
  }),
};

type Options = s.OutputOf<typeof OPENVINO_FIELDS> & { python: string; threads: number };
type Settings = { folder: string; kv: string; replicas: number };

const greatestDivisor = (a: number, b: number): number => (b === 0 ? a : greatestDivisor(b, a % b));

/** The threads share each product, or are divided among replicas, which each take some of the prompts. */
export function openvino({ prompts }: Workload, options: Options): System[] {
  const { openvinoModels = refuse('--openvino-models is needed'), threads } = options;
  const replicaCounts = [...new Set([1, greatestDivisor(threads, prompts.length)])];
  return options.openvinoWeights.flatMap((weights) => {
    const folder = join(openvinoModels, weights);
    if (!existsSync(folder)) refuse(`--openvino-models: there is no ${folder}`);
    return options.openvinoKv.flatMap((kv) =>
      replicaCounts.map((replicas) => ({
        name: `OpenVINO ${weights}`,
        settings: `kv=${kv} replicas=${replicas}`,
        tolerance: TOLERANCES[weights],
        run: (workload: Workload) => run(workload, { folder, kv, replicas }, options),
      })),
    );
  });
}

async function run(workload: Workload, settings: Settings, options: Options): Promise<Outcome> {
  const size = Math.ceil(workload.prompts.length / settings.replicas);
  const replicas = Array.from({ length: Math.ceil(workload.prompts.length / size) }, (_, i) => {
    const part = { ...workload, prompts: workload.prompts.slice(i * size, (i + 1) * size), seed: i * size };
    return { part, ...runIn(startReplica(part, settings, options)) };
  });
  try {
    // The same batch, on prompts that leave nothing of use in the cache.
    await Promise.all(
      replicas.map(({ part, run }) =>
        run({ ...part, prompts: part.prompts.map(() => Array(16).fill(0)), newTokens: 2 }),
      ),
    );
    const outcomes = await Promise.all(replicas.map(({ part, run }) => run(part)));
    return {
      seconds: Math.max(...outcomes.map(({ seconds }) => seconds)),
      samples: outcomes.flatMap(({ samples }) => samples ?? []),
      peakBytes: sumBy(outcomes, ({ peakBytes = NaN }) => peakBytes),
    };
  } finally {
    await Promise.all(replicas.map(({ close }) => close()));
  }
}

function startReplica(part: Workload, { folder, kv, replicas }: Settings, options: Options) {
  const { python, openvinoPython = python } = options;
  const threads = options.threads / replicas;
  const [first, second] = part.prompts;
  const scheduler = {
    num_kv_blocks: blocksNeeded(part, BLOCK_SIZE),
    max_num_batched_tokens: 1024,
    // Samples share their prompt without it.
    enable_prefix_caching: isDeepStrictEqual(first.slice(0, BLOCK_SIZE), second?.slice(0, BLOCK_SIZE)),
  };
  const properties = {
    KV_CACHE_PRECISION: kv,
    INFERENCE_NUM_THREADS: threads,
    sampler_num_threads: threads,
    ...(replicas > 1 && { ENABLE_CPU_PINNING: false }), // or all would take the first core
    ...JSON.parse(options.openvinoProperties),
  };
  return startPython(openvinoPython, 'openvino_child.py', [
    folder,
    JSON.stringify({ scheduler, properties }),
  ]);
}
