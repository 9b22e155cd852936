// The group workload over HTTP, beside the same in process: npx jiti bench/server.ts --help
import { spawn } from 'node:child_process';
import { once } from 'node:events';
import { availableParallelism } from 'node:os';
import { createInterface } from 'node:readline';
import { fileURLToPath } from 'node:url';
import { isDeepStrictEqual } from 'node:util';
import { Command } from 'commander';
import { makeWorkload, type Workload } from '../lib/bench/workloads/workload.js';
import * as check from '../lib/core/check.js';
import { Engine } from '../lib/index.js';
import { describeMachine, formatSummary, formatTable, interleave, summarize, timed } from './measure.js';
import type { Sample } from './systems/system.js';

const MAIN = fileURLToPath(new URL('../dist/cli/main.js', import.meta.url));
const WARM_UP_SHRINK = 8;

interface Choice {
  index: number;
  token_ids: number[];
  logprobs: { token_logprobs: number[] };
}

const count = (flag: string) => (text: string) => check.integer(flag, Number(text), 1);
const { model, rounds, threads, shrink } = new Command('server')
  .option('--model <id>', 'hub id or folder', 'HuggingFaceTB/SmolLM2-135M-Instruct')
  .option('--rounds <count>', 'timed runs of each', count('--rounds'), 5)
  .option('--threads <count>', 'for both engines', count('--threads'), availableParallelism())
  .option('--shrink <factor>', 'divide the sizes, for a quick trial', count('--shrink'), 1)
  .parse()
  .opts<{ model: string; rounds: number; threads: number; shrink: number }>();

const engine = await Engine.load(model, { threads });
const server = spawn(
  process.execPath,
  [MAIN, 'serve', '--model', model, '--port', '0', '--threads', `${threads}`],
  {
    stdio: ['ignore', 'pipe', 'inherit'],
    env: { ...process.env, COPPICE_API_KEY: '' },
  },
);
process.once('exit', () => server.kill());
const [line] = await once(createInterface(server.stdout), 'line');
const url = line.replace('listening on ', '');

async function post(path: string, body = {}): Promise<string> {
  const response = await fetch(url + path, { method: 'POST', body: JSON.stringify(body) });
  if (!response.ok) throw new Error(await response.text());
  return response.text();
}

function bodyOf(prompt: number[], { n, newTokens, temperature, topP }: Workload) {
  return { prompt, n, max_tokens: newTokens, temperature, top_p: topP, ignore_eos: true, seed: 0 };
}

async function inProcess(prompt: number[], { n, newTokens, temperature, topP }: Workload): Promise<Sample[]> {
  const samples = await engine.generate({
    prompt,
    n,
    maxTokens: newTokens,
    temperature,
    topP,
    ignoreEos: true,
    seed: 0,
  });
  return samples.map(({ tokens, logprobs }) => ({ tokens: [...tokens], logprobs: [...logprobs] }));
}

async function ownRoute(prompt: number[], workload: Workload): Promise<Sample[]> {
  return JSON.parse(await post('/coppice/generate', bodyOf(prompt, workload))).completions;
}

const completions = (stream: boolean) => async (prompt: number[], workload: Workload) => {
  const text = await post('/v1/completions', {
    ...bodyOf(prompt, workload),
    logprobs: 0,
    return_token_ids: true,
    stream,
  });
  const samples = Array.from({ length: workload.n }, (): Sample => ({ tokens: [], logprobs: [] }));
  for (const json of text.match(/\{[^\n]*\}/g) ?? []) {
    for (const { index, token_ids, logprobs } of JSON.parse(json).choices as Choice[]) {
      samples[index].tokens.push(...token_ids);
      samples[index].logprobs.push(...logprobs.token_logprobs);
    }
  }
  return samples;
};

const ways = {
  'in process': inProcess,
  '/coppice/generate': ownRoute,
  '/v1/completions': completions(false),
  '/v1/completions, streamed': completions(true),
};

async function run(way: typeof inProcess, workload: Workload) {
  await Promise.all([engine.clearCache(), post('/reset_prefix_cache')]);
  const outcome = await timed(() => Promise.all(workload.prompts.map((prompt) => way(prompt, workload))));
  const isWhole = (samples: Sample[]) =>
    samples.length === workload.n && samples.every(({ tokens }) => tokens.length === workload.newTokens);
  if (!outcome.result.every(isWhole)) throw new Error('samples are missing or short');
  return outcome;
}

const warmUp = await makeWorkload('group', engine.tokenizer, shrink * WARM_UP_SHRINK);
for (const [name, way] of Object.entries(ways)) {
  for (const [i, samples] of (await run(way, warmUp)).result.entries()) {
    const scores = await engine.score({
      prompt: warmUp.prompts[i],
      completions: samples.map(({ tokens }) => tokens),
    });
    if (!samples.every(({ logprobs }, j) => isDeepStrictEqual(logprobs, [...scores[j].logprobs]))) {
      throw new Error(`${name}: its logprobs are not the engine's`);
    }
  }
}

const workload = await makeWorkload('group', engine.tokenizer, shrink);
const tokenCount = workload.prompts.length * workload.n * workload.newTokens;
const contenders = Object.entries(ways).map(([name, way]) => [
  name,
  async () => (await run(way, workload)).seconds,
]);
const results = await interleave(Object.fromEntries(contenders), rounds);
const rows = results.map(({ name, rounds: times }) => [
  name,
  formatSummary(summarize(times.map((seconds) => tokenCount / seconds)), 1, 0),
  formatSummary(summarize(times.map((seconds, round) => results[0].rounds[round] / seconds)), 100, 1),
]);
console.log(`${model}, ${threads} threads, ${rounds} rounds; ${describeMachine()}\n`);
console.log(formatTable(['', 'Tokens/s', '% of in process'], rows));
server.kill();
await engine.close();
