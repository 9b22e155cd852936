// An engine in a process of its own, so that the peak memory is its alone. Arguments: checkout, model, options as JSON.
import { timed } from '../../lib/bench/harness.js';
import { generate, type Workload } from '../../lib/bench/workloads/workload.js';
import { answerRequests, importBuild } from './child.js';

export type CoppiceOutcome = Awaited<ReturnType<typeof run>>;

const [checkout, model, options] = process.argv.slice(2);
const { Engine } = await importBuild(checkout);
const engine = await Engine.load(model, JSON.parse(options));

async function run(workload: Workload) {
  const { seconds, result } = await timed(() => generate(engine, workload));
  const { weightBytes, cacheBytesUsed } = engine.stats();
  const { precision, kvDtype = 'f32' } = engine; // another checkout may name no KV type
  return {
    seconds,
    samples: result.flat().map(({ tokens, logprobs }) => ({ tokens: [...tokens], logprobs: [...logprobs] })),
    engine: { precision, kvDtype, weightBytes, cacheBytesUsed },
  };
}

await answerRequests(async (request: Workload | { prompt: number[]; completions: number[][] }) => {
  await engine.clearCache(); // and with it the earlier samples, from which speculation would draft
  return 'prompts' in request
    ? run(request)
    : (await engine.score(request)).map(({ logprobs }) => [...logprobs]);
});
await engine.close();
