// Coppice in a process of its own, so that the peak memory is its alone. Arguments: folder, threads, precision.
import { createInterface } from 'node:readline';
import type { Workload } from '../../lib/bench/workloads/workload.js';
import { Engine } from '../../lib/index.js';
import { timed } from '../measure.js';
import type { Precision } from './coppice.js';
import type { Outcome } from './system.js';

export interface Memory {
  peakBytes: number;
  weightBytes: number;
  cacheBytesUsed: number;
}

type Scoring = { prompt: number[]; completions: number[][] };
type Request = { run: Workload } | { score: Scoring };

const [folder, threads, precision] = process.argv.slice(2);
const engine = await Engine.load(folder, { threads: Number(threads), precision: precision as Precision });

async function run({ prompts, newTokens, ...sampling }: Workload): Promise<Outcome & { memory: Memory }> {
  await engine.clearCache();
  const { seconds, result } = await timed(() =>
    Promise.all(
      prompts.map((prompt) =>
        engine.generate({ prompt, ...sampling, maxTokens: newTokens, ignoreEos: true, seed: 0 }),
      ),
    ),
  );
  const { weightBytes, cacheBytesUsed } = engine.stats();
  return {
    seconds,
    samples: result.flat().map(({ tokens, logprobs }) => ({ tokens: [...tokens], logprobs: [...logprobs] })),
    memory: { peakBytes: process.resourceUsage().maxRSS * 1024, weightBytes, cacheBytesUsed },
  };
}

async function score(scoring: Scoring): Promise<number[][]> {
  await engine.clearCache();
  return (await engine.score(scoring)).map(({ logprobs }) => [...logprobs]);
}

for await (const line of createInterface(process.stdin)) {
  const request: Request = JSON.parse(line);
  console.log(JSON.stringify(await ('run' in request ? run(request.run) : score(request.score))));
}
await engine.close();
