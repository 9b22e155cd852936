import { readFileSync } from 'node:fs';
import type { Environment, RewardInput } from '../../../lib/envs/define.js';

/** Calls a reward as the runtime would. */
export function rewardOf(
  environment: Environment<unknown>,
  text: string,
  answer?: unknown,
  more: Partial<RewardInput & { signal: AbortSignal }> = {},
) {
  const { signal } = new AbortController();
  const tokens = new Int32Array();
  return environment.reward({ task: {}, answer, text, tokens, finishReason: 'stop', signal, ...more });
}

export interface Pair {
  reference: string;
  text: string;
  equal: boolean;
}

/** Two pairs from each line of a file beside this one, which describes its format. */
export function readPairs(name: string): Pair[] {
  const completion = (cell: string) =>
    cell.startsWith('>') ? cell.slice(1).replace(/\\n(?![a-z])/g, '\n') : `So we get $\\boxed{${cell}}$.`;
  return readFileSync(new URL(name, import.meta.url), 'utf8')
    .split('\n')
    .filter((line) => line !== '' && !line.startsWith('#'))
    .flatMap((line) => {
      const [reference, ...answers] = line.split(' ¦ ');
      return answers.map((cell, index) => ({ reference, text: completion(cell), equal: index === 0 }));
    });
}
