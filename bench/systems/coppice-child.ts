// An engine in a process of its own, so that the peak memory is its alone. Arguments: checkout, model, threads, precision.
import { timed } from '../../lib/bench/harness.js';
import { generate, type Workload } from '../../lib/bench/workloads/workload.js';
import { answerRequests, importBuild } from './child.js';

export type Precision = 'exact' | 'int8';
export type CoppiceOutcome = Awaited<ReturnType<typeof run>>;

const [checkout, model, threads, precision] = process.argv.slice(2);
const { Engine } = await importBuild(checkout);
const engine = await Engine.load(model, { threads: Number(threads), precision: precision as Precision });

async function run(workload: Workload) {
  const { seconds, result } = await timed(() => generate(engine, workload));
  const { weightBytes, cacheBytesUsed } = engine.stats();
  return {
    seconds,
    samples: result.flat().map(({ tokens, logprobs }) => ({ tokens: [...tokens], logprobs: [...logprobs] })),
    memory: { peakBytes: process.resourceUsage().maxRSS * 1024, weightBytes, cacheBytesUsed },
  };
}

await answerRequests(async (request: Workload | { prompt: number[]; completions: number[][] }) => {
  await engine.clearCache();
  return 'prompts' in request
    ? run(request)
    : (await engine.score(request)).map(({ logprobs }) => [...logprobs]);
});
await engine.close();
