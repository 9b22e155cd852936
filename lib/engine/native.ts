// The engine as native/binding exposes it.
import { nativeFunction } from '../addon.js';
import type { CpuChoice } from '../kernels/cpu.js';
import type { DeviceChoice } from '../kernels/device.js';
import type { ModelSpec, WeightSources } from '../model/spec.js';
import type { Completion, TopLogprobs } from '../policy.js';

export interface EngineStats {
  /** Prompt and scored tokens that were computed. */
  prefilledTokens: number;
  /** Prompt and scored tokens that were not, because the cache or another sequence had them. */
  cachedTokens: number;
  generatedTokens: number;
  /** Tokens computed again after a preemption. */
  recomputedTokens: number;
  preemptions: number;
  /** Forward passes. */
  steps: number;
  runningSequences: number;
  waitingSequences: number;
  weightBytes: number;
  /** The cache's limit, and what it holds now. */
  cacheBytes: number;
  cacheBytesUsed: number;
  /** Blocks of 16 tokens: held by running sequences, idle (cached until evicted), and free. */
  blocks: { total: number; held: number; idle: number; free: number };
}

export type Generation = Completion['sampling'] & {
  n: number;
  maxTokens: number;
  seed: bigint;
  rngStream: number;
  stop: string[];
  stopTokens: Int32Array;
  rawLogprobs: boolean;
  topLogprobs: number;
};

export type NativeRequest =
  | ({ kind: 'generate'; prompt: Int32Array } & Generation)
  | { kind: 'score'; prompt: Int32Array; completions: Int32Array[]; temperature: number }
  | { kind: 'clear-cache' };

export interface NativeSequence {
  tokens: Int32Array;
  logprobs: Float32Array;
  samplingLogprobs: Float32Array;
  entropy: Float32Array;
  finish: 'stop-token' | 'stop-string' | 'length' | 'abort';
  rawLogprobs?: Float32Array;
  topLogprobs?: TopLogprobs;
}

export interface NativeEngine {
  submit(request: NativeRequest): Promise<NativeSequence[]> & { id: number };
  abort(id: number): void;
  stats(): EngineStats;
  /** Call once every submitted request has settled. */
  close(): void;
}

export const loadEngine = nativeFunction<
  CpuChoice &
    DeviceChoice & {
      spec: ModelSpec;
      weights: WeightSources;
      cacheBytes?: number;
      tokenBytes?: Uint8Array;
      tokenOffsets?: Int32Array;
    },
  Promise<NativeEngine>
>('loadEngine');
