// Coppice in a process of its own, so that the peak memory is its alone. Arguments: folder, threads.
import { createInterface } from 'node:readline';
import { Engine } from '../../lib/index.js';
import type { Workload } from '../../lib/jobs/bench/workloads/workload.js';
import { timed } from '../measure.js';
import type { Outcome } from './system.js';

export interface Memory {
  peakBytes: number;
  weightBytes: number;
  cacheBytesUsed: number;
}

type Request = { run: Workload } | { score: { prompt: number[]; tokens: number[] } };

const engine = await Engine.load(process.argv[2], { threads: Number(process.argv[3]) });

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

async function score({ prompt, tokens }: { prompt: number[]; tokens: number[] }): Promise<number[]> {
  await engine.clearCache();
  const [{ logprobs }] = await engine.score({ prompt, completions: [tokens] });
  return [...logprobs];
}

for await (const line of createInterface(process.stdin)) {
  const request: Request = JSON.parse(line);
  console.log(JSON.stringify(await ('run' in request ? run(request.run) : score(request.score))));
}
await engine.close();
