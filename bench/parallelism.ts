// The tasks into which each kernel of a step divides on a large machine: npx jiti bench/parallelism.ts --help
import assert from 'node:assert/strict';
import { Engine } from 'coppice';
import { integers } from '../lib/bench/inputs.js';
import { commaList } from '../lib/bench/options.js';
import { type ModelShape, parseShape } from '../lib/bench/shapes.js';
import { withRandomModel } from '../lib/bench/workloads/random-model.js';
import { nativeFunction } from '../lib/core/addon.js';
import * as s from '../lib/core/schema.js';
import { threadsSchema } from '../lib/kernels/device.js';
import { tableMarkdown } from '../lib/text/table.js';
import { choices, count, MACHINE, parseFlags } from './script.js';

const SHAPES = {
  'SmolLM2-135M': '135M',
  'Qwen2.5-1.5B': '1.5B',
  'Qwen3-8B': '1.5B,hidden=4096,mlp=12288,layers=36,heads=32,kvHeads=8',
};
const MODELS = Object.keys(SHAPES) as (keyof typeof SHAPES)[];
const PRODUCTS = ['qkv', 'attention out', 'gate and up', 'down', 'head'];
const NAMES: Partial<Record<string, string>> = { for_each_query: 'sample' };

const options = parseFlags({
  models: choices('whose shapes to take', MODELS, MODELS),
  threads: s.option(commaList(threadsSchema, Number), 'to divide for', {
    default: [64, 128],
    argument: 'list',
  }),
  context: count('tokens before the one sequence', 4090),
  group: count('samples of one prompt', 64),
  prompt: count("tokens of the group's prompt, and of the prefill", 500),
});

/** One call of the pool. `caller` is the C++ function, and `seconds` are of one core. */
interface Job {
  caller: string;
  tasks: number;
  seconds: number;
}

/** By name, in the order of a step. A kernel that runs twice in a layer has two jobs. */
type Kernels = Map<string, Job[]>;

const startTrace = nativeFunction<object>('startTaskTrace');
const stopTrace = nativeFunction<object, Job[]>('stopTaskTrace');

/** Of the request's last step: the first layer, timed as if it were all of them, and what follows the layers. */
async function traceStep(
  request: () => Promise<unknown>,
  layers: number,
  withHead: boolean,
): Promise<Kernels> {
  startTrace({});
  await request();
  const all = stopTrace({}).filter((job) => job.tasks > 0);
  const step = all.slice(all.findLastIndex((job) => job.caller === 'embed'));
  const norms = step.flatMap((job, at) => (job.caller === 'norm' ? [at] : []));
  const layer = step.slice(norms[0], norms[2]).map((job) => ({ ...job, seconds: job.seconds * layers }));
  const jobs = [...step.slice(0, norms[0]), ...layer, ...(withHead ? step.slice(norms.at(-1)) : [])];

  const kernels: Kernels = new Map();
  let products = 0;
  let isInProduct = false; // which may take several waves, each with its packing
  for (const job of jobs) {
    const caller = job.caller.replace(/<.*/, ''); // GCC adds template arguments
    const multiplies = caller.startsWith('multiply');
    if (multiplies && !isInProduct) products++;
    if (caller !== 'pack_rows') isInProduct = multiplies;
    const name = multiplies ? `product: ${PRODUCTS[products - 1]}` : (NAMES[caller] ?? caller);
    kernels.set(name, [...(kernels.get(name) ?? []), job]);
  }
  assert.equal(products, PRODUCTS.length - (withHead ? 0 : 1), `unexpected kernels: ${[...kernels.keys()]}`);
  return kernels;
}

/** For each count of threads. */
function withEngines<T>(shape: ModelShape, use: (engine: Engine) => Promise<T>): Promise<T[]> {
  return withRandomModel(
    { ...shape, contextLength: options.context + options.prompt + 2 },
    'bf16',
    async (folder) => {
      const results: T[] = [];
      for (const threads of options.threads) {
        const engine = await Engine.load(folder, { device: 'cpu', threads, speculation: false });
        results.push(await use(engine));
        await engine.close();
      }
      return results;
    },
  );
}

async function traceModel(shape: ModelShape): Promise<Kernels[][]> {
  const generate = (engine: Engine, length: number, n: number, maxTokens: number) => {
    const prompt = [...integers(length, Math.min(shape.vocab, 1000), length)];
    return engine.generate({ prompt, n, maxTokens, topP: 0.95, ignoreEos: true, seed: 0 });
  };
  const decode = async (engine: Engine, length: number, n: number) => {
    await generate(engine, length, n, 2); // Fills the cache and touches the buffers, on all cores.
    return traceStep(() => generate(engine, length, n, 2), shape.layers, true);
  };
  const decodes = await withEngines({ ...shape, layers: 1 }, async (engine) => [
    await decode(engine, options.context, 1),
    await decode(engine, options.prompt, options.group),
  ]);
  // The last layer skips the rows that give no token, and the head is that of one sequence.
  const prefills = await withEngines({ ...shape, layers: 2, vocab: 1000 }, (engine) =>
    traceStep(() => generate(engine, options.prompt, 1, 1), shape.layers, false),
  );
  return [decodes.map(([one]) => one), decodes.map(([, group]) => group), prefills];
}

/** If tasks were equal, and handing them out and memory cost nothing. */
function idealSeconds(jobs: Job[], threads: number): number {
  return jobs.reduce((sum, { tasks, seconds }) => sum + (seconds / tasks) * Math.ceil(tasks / threads), 0);
}

function taskRange(jobs: Job[] = []): string {
  const counts = jobs.map((job) => job.tasks);
  return [...new Set([Math.min(...counts), Math.max(...counts)])].filter(Number.isFinite).join('-') || '0';
}

/** `traces` are by model, then by count of threads. */
function table(title: string, traces: Kernels[][]): string {
  const total = (kernels: Kernels, threads: number) => idealSeconds([...kernels.values()].flat(), threads);
  const last = options.threads.length - 1;
  const cell = (name: string, byThreads: Kernels[]) => {
    const [kernels, threads] = [byThreads[last], options.threads[last]];
    const share = idealSeconds(kernels.get(name) ?? [], threads) / total(kernels, threads);
    const tasks = new Set(byThreads.map((each) => taskRange(each.get(name))));
    return { text: [...tasks].join(' / '), detail: `${Math.round(100 * share)}%` };
  };
  const busy = (byThreads: Kernels[]) =>
    byThreads.map((each, at) => Math.round(total(each, 1) / total(each, options.threads[at]))).join(' / ');
  const names = new Set(traces.flat().flatMap((kernels) => [...kernels.keys()]));
  const rows = [...names].map((name) => [name, ...traces.map((byThreads) => cell(name, byThreads))]);
  return tableMarkdown({
    header: [title, ...options.models],
    rows: [...rows, ['Busy threads', ...traces.map(busy)]],
  });
}

const traces: Kernels[][][] = [];
for (const model of options.models) traces.push(await traceModel(parseShape(SHAPES[model])));
const titles = [
  `One sequence after ${options.context} tokens`,
  `${options.group} samples after ${options.prompt} tokens`,
  `Prefill of ${options.prompt} tokens`,
];
const legend =
  `${MACHINE}. Tasks for ${options.threads.join(' / ')} threads, counted in the kernels. The shares of a step on ` +
  `${options.threads.at(-1)} threads and the mean of busy threads are ideals, from each kernel's time on one core: ` +
  'they leave out memory bandwidth, synchronization and the work between kernels.';
const tables = titles.map((title, at) =>
  table(
    title,
    traces.map((workloads) => workloads[at]),
  ),
);
console.log([legend, ...tables].join('\n\n'));
