// The group workload over HTTP, beside the same in process: npx jiti bench/server.ts --help
import assert from 'node:assert/strict';
import { spawn } from 'node:child_process';
import { once } from 'node:events';
import { createInterface } from 'node:readline';
import { Engine } from 'coppice';
import { column, measurementTable, timed } from '../lib/bench/harness.js';
import { createWorkload, generate, type Workload, workloadSizes } from '../lib/bench/workloads/workload.js';
import { MAIN, measure, model, parseFlags, print, rounds, shrink, threads } from './script.js';
import type { Sample } from './systems/coppice.js';

const WARM_UP_SHRINK = 8;

const options = parseFlags({ model, rounds: rounds(5), threads, shrink });
const engine = await Engine.load(options.model, { threads: options.threads });
const args = [MAIN, 'serve', '--model', options.model, '--port', '0', '--threads', `${options.threads}`];
const server = spawn(process.execPath, args, {
  stdio: ['ignore', 'pipe', 'inherit'],
  env: { ...process.env, COPPICE_API_KEY: '' },
});
process.once('exit', () => server.kill());
const url = (await once(createInterface(server.stdout), 'line'))[0].replace('listening on ', '');

async function post(path: string, body = {}): Promise<string> {
  const response = await fetch(url + path, { method: 'POST', body: JSON.stringify(body) });
  if (!response.ok) throw new Error(await response.text());
  return response.text();
}

/** Samples a workload of one prompt. */
type Way = (workload: Workload) => Promise<Sample[]>;
type Choice = { index: number; token_ids: number[]; logprobs: { token_logprobs: number[] } };

function requestBody({ prompts: [prompt], n, newTokens, temperature, topP }: Workload) {
  return { prompt, n, max_tokens: newTokens, temperature, top_p: topP, ignore_eos: true, seed: 0 };
}

async function completions(workload: Workload, stream: boolean): Promise<Sample[]> {
  const text = await post('/v1/completions', {
    ...requestBody(workload),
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
}

const WAYS: Record<string, Way> = {
  'in process': async (workload) =>
    (await generate(engine, workload))[0].map(({ tokens, logprobs }) => ({
      tokens: [...tokens],
      logprobs: [...logprobs],
    })),
  '/coppice/generate': async (workload) =>
    JSON.parse(await post('/coppice/generate', requestBody(workload))).completions,
  '/v1/completions': (workload) => completions(workload, false),
  '/v1/completions, streamed': (workload) => completions(workload, true),
};

async function run(way: Way, workload: Workload) {
  await Promise.all([engine.clearCache(), post('/reset_prefix_cache')]);
  const outcome = await timed(() =>
    Promise.all(workload.prompts.map((prompt) => way({ ...workload, prompts: [prompt] }))),
  );
  const whole = outcome.result.flat().filter(({ tokens }) => tokens.length === workload.newTokens);
  assert.equal(whole.length, workload.prompts.length * workload.n, 'samples are missing or short');
  return outcome;
}

const small = await createWorkload(workloadSizes('group', options.shrink * WARM_UP_SHRINK), engine.tokenizer);
const full = await createWorkload(workloadSizes('group', options.shrink), engine.tokenizer);
const candidates = Object.entries(WAYS).map(([name, way]) => ({
  name,
  async warmUp() {
    for (const [i, samples] of (await run(way, small)).result.entries()) {
      const scores = await engine.score({
        prompt: small.prompts[i],
        completions: samples.map(({ tokens }) => tokens),
      });
      for (const [j, { logprobs }] of samples.entries())
        assert.deepEqual(logprobs, [...scores[j].logprobs], `${name}: its logprobs are not the engine's`);
    }
  },
  run: () => run(way, full),
}));
const measurements = await measure(candidates, options.rounds);
server.kill();
await engine.close();
print(
  `${options.model}, ${options.threads} threads`,
  measurementTable('', measurements, {
    'Tokens/s': column(({ seconds }) => (full.prompts.length * full.n * full.newTokens) / seconds),
    '% of in process': column(({ seconds }, round) => (100 * measurements[0].runs[round].seconds) / seconds),
  }),
);
