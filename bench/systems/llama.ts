// llama.cpp in several settings: which is fastest depends on the workload and the CPU.
import { execFile } from 'node:child_process';
import { basename, join } from 'node:path';
import { promisify } from 'node:util';
import type { Workload } from '../../lib/bench/workloads/workload.js';
import * as s from '../../lib/core/schema.js';
import type { RolloutName } from '../rollouts.js';
import { choices, refuse } from '../script.js';
import type { Outcome, System } from './coppice.js';
import { runServer } from './llama-server.js';

/** Even in F16, activations and KV are rounded. */
const TOLERANCES = { F16: 0.03, BF16: 0.1, Q8_0: 0.3, Q4_0: 1.5 };
const PRECISIONS = Object.keys(TOLERANCES) as (keyof typeof TOLERANCES)[];

const { COPPICE_LLAMA_BIN = '', COPPICE_GGUF = '' } = process.env;

export const LLAMA_FIELDS = {
  llamaBin: s.option(s.string, 'programs of a native llama.cpp build', {
    default: COPPICE_LLAMA_BIN,
    shown: '$COPPICE_LLAMA_BIN',
  }),
  gguf: s.option(s.string, 'files of the same model; F16, unless a name has BF16, Q8_0 or Q4_0', {
    default: COPPICE_GGUF,
    shown: '$COPPICE_GGUF',
  }),
  llamaFlash: choices('flash attention', ['on', 'off'], ['on', 'off']),
  llamaPool: choices(
    'one pool of KV, in which samples share their prompt, or a copy each',
    ['kvu', 'no-kvu'],
    ['kvu', 'no-kvu'],
  ),
  llamaArgs: s.option(s.string, 'further flags for llama.cpp', { default: '', argument: 'text' }),
};

type LlamaOptions = s.OutputOf<typeof LLAMA_FIELDS> & { threads: number };

/** Each GGUF in each of the settings. `command` makes room for `slots` samples at a time. */
function variants(program: string, options: LlamaOptions, pools: string[]) {
  const { llamaBin, gguf, threads, llamaFlash, llamaArgs } = options;
  if (!llamaBin || !gguf) refuse('--llama-bin and --gguf are needed');
  const pairs = llamaFlash.flatMap((flash) => pools.map((pool) => [flash, pool]));
  return gguf.split(',').flatMap((file) =>
    pairs.map(([flash, pool]) => {
      const precision = PRECISIONS.findLast((known) => basename(file).toUpperCase().includes(known)) ?? 'F16';
      const settings = `-fa ${flash} -${pool}`;
      const identity = { name: `${program} ${precision}`, settings, tolerance: TOLERANCES[precision] };
      const command = ({ prompts, n, newTokens }: Workload, slots: number): [string, string[]] => {
        const longest = Math.max(...prompts.map((prompt) => prompt.length));
        // With room to spare. Only the cells in use are attended to.
        const cells = slots * (pool === 'kvu' ? 2 * (longest / n + newTokens) : 1.1 * (longest + newTokens));
        const flags = `-t ${threads} -tb ${threads} ${settings} -c ${Math.ceil(cells)} ${llamaArgs}`;
        return [join(llamaBin, program), ['-m', file, ...flags.split(' ').filter(Boolean)]];
      };
      return { identity, command };
    }),
  );
}

export function llamaServers(options: LlamaOptions, pools: string[] = options.llamaPool) {
  return variants('llama-server', options, pools).map(({ identity, command }) => ({
    ...identity,
    serve(requests: Workload, slots: number) {
      const [program, args] = command(requests, slots);
      return runServer(program, ['-np', `${slots}`, ...args], requests);
    },
  }));
}

export function llama(workload: RolloutName, options: LlamaOptions): System[] {
  // A copy of the long prefix for each sample would take gigabytes, and one sequence has nobody to share with.
  const pools = ['long-prefix', 'one-sequence', 'edit'].includes(workload) ? ['kvu'] : options.llamaPool;
  const slots = ({ prompts, n }: Workload) => prompts.length * n;
  const servers = llamaServers(options, pools).map(({ serve, ...identity }) => ({
    ...identity,
    run: (sizes: Workload) => serve(sizes, slots(sizes)),
  }));
  const benches = variants('llama-batched-bench', options, pools).map(({ identity, command }) => ({
    ...identity,
    run: (sizes: Workload) => runBatchedBench(...command(sizes, slots(sizes)), sizes),
  }));
  if (workload === 'long-prefix') return benches;
  return workload === 'one-sequence' ? [...servers, ...benches] : servers;
}

/** Forward passes alone, on one prompt of random ids: no sampling and no logprobs, which favours llama.cpp. */
async function runBatchedBench(
  program: string,
  args: string[],
  { prompts, n, newTokens }: Workload,
): Promise<Outcome> {
  // The last new token needs no forward pass.
  const sizes = `-npp ${prompts[0].length} -ntg ${newTokens - 1} -npl ${n} -pps --output-format jsonl`;
  const { stdout } = await promisify(execFile)(program, [...args, ...sizes.split(' ')]);
  const line = stdout.split('\n').find((each) => each.startsWith('{'));
  if (!line) throw new Error(`${program} printed no result:\n${stdout}`);
  return { seconds: JSON.parse(line).t, samples: null };
}
