// llama.cpp in several settings: which is fastest depends on the workload and the CPU.
import { execFile, spawn } from 'node:child_process';
import { once } from 'node:events';
import { type AddressInfo, createServer } from 'node:net';
import { join } from 'node:path';
import { setTimeout as sleep } from 'node:timers/promises';
import { promisify } from 'node:util';
import type { Workload, WorkloadName } from '../../lib/jobs/bench/workloads/workload.js';
import { timed } from '../measure.js';
import type { Outcome, Sample, System } from './system.js';

export interface LlamaSetup {
  /** The folder with llama-server and llama-batched-bench. */
  bin: string;
  gguf: string;
  threads: number;
  /** The settings of flash attention to run. */
  flash: string[];
  /** Added to every command, to try other settings. */
  extraArgs: string[];
}

export function llama(workload: WorkloadName, setup: LlamaSetup): System[] {
  const { bin, gguf, threads, extraArgs } = setup;
  const [program, run] =
    workload === 'group' ? ['llama-server', runServer] : ['llama-batched-bench', runBatchedBench];
  // With -kvu the samples of a prompt share its cells in one pool. Without, each has a copy of them, which on
  // the long prefix would take gigabytes.
  const pools = workload === 'group' ? ['-kvu', '-no-kvu'] : ['-kvu'];
  const settings = setup.flash.flatMap((flash) => pools.map((pool) => ({ flash, pool })));
  return settings.map(({ flash, pool }) => ({
    name: `${program} -fa ${flash} ${pool}`,
    tolerance: 0.25, // activations and KV are rounded to float16
    run(sizes) {
      const { prompts, n, newTokens } = sizes;
      const cells = prompts.length * (prompts[0].length * (pool === '-kvu' ? 1 : n) + n * newTokens);
      const context = Math.ceil(cells * (pool === '-kvu' ? 2 : 1.5));
      const args = `-t ${threads} -tb ${threads} -fa ${flash} ${pool} -c ${context}`.split(' ');
      return run(join(bin, program), ['-m', gguf, ...args, ...extraArgs], sizes);
    },
  }));
}

/** Forward passes alone, on one prompt of random ids: no sampling and no logprobs, which favours llama.cpp. */
async function runBatchedBench(
  program: string,
  args: string[],
  { prompts, n, newTokens }: Workload,
): Promise<Outcome> {
  // The last new token needs no forward pass.
  const sizes = ['-npp', prompts[0].length, '-ntg', newTokens - 1, '-npl', n].map(String);
  const { stdout } = await promisify(execFile)(program, [
    ...args,
    ...sizes,
    '-pps',
    '--output-format',
    'jsonl',
  ]);
  const line = stdout.split('\n').find((each) => each.startsWith('{'));
  if (!line) throw new Error(`${program} printed no result:\n${stdout}`);
  return { seconds: JSON.parse(line).t, samples: null };
}

/** A new server for each run: its cache is certainly cold, and it takes no CPU from the other systems. */
async function runServer(program: string, args: string[], workload: Workload): Promise<Outcome> {
  const port = await freePort();
  const slots = workload.prompts.length * workload.n;
  const serving = ['--host', '127.0.0.1', '--port', port, '-np', slots, '--cache-ram', 0].map(String);
  const server = spawn(program, [...serving, ...args], { stdio: ['ignore', 'ignore', 'pipe'] });
  let log = '';
  server.stderr.on('data', (text) => {
    log = (log + text).slice(-2000);
  });
  await once(server, 'spawn');
  const closed = once(server, 'close');
  try {
    const url = `http://127.0.0.1:${port}`;
    while (!(await fetch(`${url}/health`).catch(() => null))?.ok) {
      if ((server.exitCode ?? server.signalCode) !== null) throw new Error(`${program} ended:\n${log}`);
      await sleep(100);
    }
    const { seconds, result } = await timed(() =>
      Promise.all(workload.prompts.map((prompt) => complete(url, prompt, workload))),
    );
    return { seconds, samples: result.flat() };
  } finally {
    server.kill();
    await closed;
  }
}

interface Completion {
  tokens: number[];
  completion_probabilities: { id: number; logprob: number }[];
}

async function complete(url: string, prompt: number[], workload: Workload): Promise<Sample[]> {
  const response = await fetch(`${url}/completion`, {
    method: 'POST',
    body: JSON.stringify({
      prompt,
      n_cmpl: workload.n,
      n_predict: workload.newTokens,
      samplers: ['top_p', 'temperature'],
      top_p: workload.topP,
      temperature: workload.temperature,
      ignore_eos: true,
      cache_prompt: true,
      n_probs: 1,
      return_tokens: true,
      response_fields: ['tokens', 'completion_probabilities'],
    }),
  });
  if (!response.ok) throw new Error(`llama-server: ${await response.text()}`);
  return [(await response.json()) as Completion | Completion[]].flat().map(toSample);
}

/** The server leaves out the logprob of a token that ends inside a character. */
function toSample({ tokens, completion_probabilities: reported }: Completion): Sample {
  let next = 0;
  return {
    tokens,
    logprobs: tokens.map((id) => (reported[next]?.id === id ? reported[next++].logprob : null)),
  };
}

async function freePort(): Promise<number> {
  const probe = createServer().listen(0, '127.0.0.1');
  await once(probe, 'listening');
  const { port } = probe.address() as AddressInfo;
  await once(probe.close(), 'close');
  return port;
}
