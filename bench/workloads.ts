// Whole rollouts, beside llama.cpp, transformers and CTranslate2: npx jiti bench/workloads.ts --help
import { Option } from 'commander';
import { shapeOfSpec } from '../lib/bench/shapes.js';
import {
  SHAPES,
  shrunk,
  type Workload,
  type WorkloadName,
  workloadOf,
} from '../lib/bench/workloads/workload.js';
import * as parse from '../lib/cli/parsers.js';
import { openCheckpoint } from '../lib/model/checkpoint.js';
import { loadTokenizer } from '../lib/model/tokenizer.js';
import { contest } from './contest.js';
import { floorOf, withCeilings } from './floor.js';
import {
  benchCommand,
  type CommonOptions,
  choosePeers,
  listOf,
  PEER_FLAGS,
  type PeerOptions,
  reporter,
} from './options.js';
import { Coppice, ONE_THREAD } from './systems/coppice.js';
import { ctranslate2 } from './systems/ctranslate2.js';
import { LLAMA_FLAGS, type LlamaOptions, llama } from './systems/llama.js';
import type { Outcome, System } from './systems/system.js';
import { transformers } from './systems/transformers.js';
import { type Run, type WorkloadResult, workloadTables } from './workload-tables.js';

const WARM_UP_SHRINK = 8;
const RESCORED_SAMPLES = 4;
const WORKLOADS = Object.keys(SHAPES);
const PEERS = ['llama', 'transformers', 'ctranslate2'] as const;

interface Options extends CommonOptions, PeerOptions, LlamaOptions {
  workloads: WorkloadName[];
  also: ('int8' | 'one-thread')[];
  peers: (typeof PEERS)[number][];
  shrink: number;
  lenience: number;
  python: string;
  ct2Model?: string;
  ct2Python?: string;
}

const command = benchCommand('workloads', [...PEER_FLAGS, ...LLAMA_FLAGS])
  .option('--workloads <list>', 'separated by commas', listOf(WORKLOADS), WORKLOADS)
  .option('--also <list>', 'more of Coppice: int8,one-thread', listOf(['int8', 'one-thread']), [])
  .option('--peers <list>', `${PEERS} or none`, listOf([...PEERS]), [])
  .option('--shrink <factor>', 'divide the sizes, for a quick trial', parse.integer(1), 1)
  .option(
    '--lenience <factor>',
    'multiply the tolerances: random weights amplify rounding tenfold',
    parse.integer(1),
    1,
  )
  .addOption(
    new Option('--python <path>', 'with torch and transformers').env('COPPICE_PYTHON').default('python3'),
  )
  .option('--ct2-model <folder>', 'the same model, from ct2-transformers-converter')
  .option('--ct2-python <path>', 'with ctranslate2 (default: --python)');
const options = command.parse().opts<Options>();
const { threads, python, shrink, ct2Model = '', ct2Python = python } = options;
if (options.peers.includes('llama') && !(options.llamaBin && options.gguf))
  command.error('--peers llama needs --llama-bin and --gguf');
if (options.peers.includes('ctranslate2') && !ct2Model)
  command.error('--peers ctranslate2 needs --ct2-model');

const { folder, revision, spec } = await openCheckpoint(options.model);
const tokenizer =
  (await loadTokenizer(folder, spec.vocabSize)) ?? command.error('the model has no tokenizer');

function peersOf(name: WorkloadName): System[] {
  const systems = {
    llama: () => llama(name, options),
    transformers: () => transformers(name, python, folder, threads),
    ctranslate2: () => (name === 'group' ? ctranslate2(ct2Python, ct2Model, threads) : []),
  };
  return choosePeers(
    options.peers.flatMap((peer) => systems[peer]()),
    name,
    options,
  );
}

/** Throws unless the system did all the work, and `judge` agrees with its last samples. */
async function verify(
  system: System,
  { seconds, samples }: Outcome,
  workload: Workload,
  judge: Coppice,
): Promise<Run> {
  if (!samples) return { seconds };
  const { prompts, n, newTokens } = workload;
  const whole = samples.filter(
    (each) => each.tokens.length === newTokens && each.logprobs.length === newTokens,
  );
  if (whole.length !== prompts.length * n)
    throw new Error(`${whole.length} of ${prompts.length * n} samples have ${newTokens} tokens`);
  const [prompt, last] = [prompts[prompts.length - 1], whole.slice(-Math.min(n, RESCORED_SAMPLES))];
  if (system instanceof Coppice && system.precision === 'int8') await system.verify(prompt, last, 0);
  return { seconds, gap: await judge.verify(prompt, last, system.tolerance * options.lenience) };
}

async function benchmark(name: WorkloadName): Promise<WorkloadResult> {
  const sizes = shrunk(SHAPES[name], shrink);
  const workload = await workloadOf(sizes, tokenizer);
  const warmUp = await workloadOf(shrunk(SHAPES[name], Math.max(shrink, WARM_UP_SHRINK)), tokenizer);
  const coppice = new Coppice(folder, threads);
  const others = options.also.map((kind) =>
    kind === 'int8' ? new Coppice(folder, threads, 'int8') : new Coppice(folder, 1, 'exact', ONE_THREAD),
  );
  const systems: System[] = [coppice, ...others, ...peersOf(name)];
  const run = async (system: System): Promise<Run> => {
    if (!(system instanceof Coppice)) return verify(system, await system.run(workload), workload, coppice);
    const { result, rates } = await withCeilings(system.threads, () => system.run(workload));
    const floor = floorOf(shapeOfSpec(name, spec), sizes, system.precision, result.samples ?? [], rates);
    return { ...(await verify(system, result, workload, coppice)), floor };
  };
  try {
    console.error(`${name}: verifying and warming up, then timing`);
    const entrants = systems.map((system) => ({
      name: system.name,
      settings: system.settings,
      warmUp: async () => verify(system, await system.run(warmUp), warmUp, coppice),
      run: () => run(system),
    }));
    const outcome = await contest(entrants, options.rounds);
    const generatedTokens = sizes.promptCount * sizes.n * sizes.newTokens;
    return { name, generatedTokens, ...outcome, memory: coppice.memory };
  } finally {
    await Promise.all(systems.map((system) => system.close?.()));
  }
}

const report = reporter(options, { revision, shrink, lenience: options.lenience });
for (const name of options.workloads) {
  const result = await benchmark(name);
  await report(result, `${shrink > 1 ? `Sizes divided by ${shrink}\n\n` : ''}${workloadTables(result)}`);
}
