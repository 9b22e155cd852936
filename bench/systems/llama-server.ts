import { spawn } from 'node:child_process';
import { once } from 'node:events';
import { type AddressInfo, createServer } from 'node:net';
import { setTimeout as sleep } from 'node:timers/promises';
import { request } from 'undici';
import { timed } from '../../lib/bench/harness.js';
import type { Workload } from '../../lib/bench/workloads/workload.js';
import { peakBytes } from './child.js';
import type { Sample } from './coppice.js';

/**
 * Sends all the requests at once, to a new server: its cache is certainly cold, and it takes no CPU from the other
 * systems. `seconds` run from the first request, and `startUpSeconds` from the start of the process to then.
 */
export async function runServer(program: string, args: string[], requests: Workload) {
  const port = await freePort();
  const serving = ['--host', '127.0.0.1', '--port', `${port}`, '--cache-ram', '0'];
  const start = performance.now();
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
      await sleep(20);
    }
    const startUpSeconds = (performance.now() - start) / 1000;
    const { seconds, result } = await timed(() =>
      Promise.all(requests.prompts.map((prompt) => complete(url, prompt, requests))),
    );
    return { seconds, startUpSeconds, samples: result.flat(), peakBytes: peakBytes(server.pid) };
  } finally {
    server.kill();
    await closed;
  }
}

interface Completion {
  tokens: number[];
  completion_probabilities?: { id: number; logprob: number }[];
}

async function complete(url: string, prompt: number[], requests: Workload): Promise<Sample[]> {
  const { statusCode, body } = await request(`${url}/completion`, {
    method: 'POST',
    headersTimeout: 0, // a request may wait for a slot for longer than `fetch` would
    body: JSON.stringify({
      prompt,
      n_cmpl: requests.n,
      n_predict: requests.newTokens,
      samplers: ['top_p', 'temperature'],
      top_p: requests.topP,
      temperature: requests.temperature,
      ignore_eos: requests.ignoreEos,
      cache_prompt: true,
      n_probs: 1,
      return_tokens: true,
      response_fields: ['tokens', 'completion_probabilities'],
    }),
  });
  if (statusCode !== 200) throw new Error(`llama-server: ${await body.text()}`);
  return [(await body.json()) as Completion | Completion[]].flat().map(toSample);
}

/** The server leaves out the logprob of a token that ends inside a character. */
function toSample({ tokens, completion_probabilities: reported = [] }: Completion): Sample {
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
