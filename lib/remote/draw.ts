import * as check from '../core/check.js';
import { CoppiceError } from '../core/errors.js';
import type { GenerateRequest } from '../core/policy.js';
import { checkGenerate, type Generation } from '../engine/requests.js';
import { MINUS_INFINITY } from './reply.js';

/** The settings of one sample, every default filled in. The server knows the EOS ids, so `stopTokens` has none. */
export type Draw = Omit<Generation, 'n' | 'streams' | 'stopTokens' | 'biasTokens' | 'biases'> & {
  stopTokens: number[];
  ignoreEos: boolean;
  logitBias: Record<number, number>;
};

const MAX_SAMPLES = 65_536;

/** One for each sample. */
export function checkDraws(request: GenerateRequest): Draw[] {
  const { n, streams, stopTokens, biasTokens, biases, ...rest } = checkGenerate(request, check.INT32_MAX, []);
  check.integer('n', n, 1, MAX_SAMPLES);
  refuseAdapter(request);
  if (streams) throw unsupported('onTokens', 'a RemotePolicy does not stream');
  const entries = Array.from(biasTokens, (id, i) => [id, biases[i] > -Infinity ? biases[i] : MINUS_INFINITY]);
  const draw = {
    ...rest,
    stopTokens: [...stopTokens],
    ignoreEos: request.ignoreEos ?? false,
    logitBias: Object.fromEntries(entries),
  };
  return Array.from({ length: n }, (_, i) => ({ ...draw, rngStream: (draw.rngStream + i) >>> 0 }));
}

export function refuseAdapter({ adapter }: { adapter?: string }): void {
  if (adapter !== undefined) throw unsupported('adapter', 'a RemotePolicy takes its name as `model`');
}

export function unsupported(option: string, reason: string): CoppiceError {
  return new CoppiceError('INVALID_ARGUMENT', `${option}: ${reason}`);
}

/** For the small requests by which a server is examined. */
export function trialDraw(settings: Omit<GenerateRequest, 'prompt'>): Draw {
  return checkDraws({ prompt: [], maxTokens: 1, seed: 0, ignoreEos: true, ...settings })[0];
}

/** An id that every vocabulary has. */
export const TRIAL_PROMPT = Int32Array.of(1);
