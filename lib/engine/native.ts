// The engine as native/binding exposes it.
import { nativeFunction } from '../core/addon.js';
import type { NewTokens } from '../core/policy.js';
import type { CpuChoice, DeviceChoice } from '../kernels/device.js';
import type { LoraModule } from '../model/adapter.js';
import type { ModelConfig } from '../model/config.js';
import type { StoredTensors } from '../model/safetensors.js';
import type { Update } from '../model/update.js';
import type { Numerics } from './numerics.js';
import type { Generation } from './requests.js';

export interface EngineStats {
  /** Prompt and scored tokens that were computed. */
  prefilledTokens: number;
  /** Prompt and scored tokens that were not, because the cache or another sequence had them. */
  cachedTokens: number;
  generatedTokens: number;
  /** Tokens computed again after a preemption. */
  recomputedTokens: number;
  preemptions: number;
  /** Guessed tokens that were given a row, and those that proved right and so saved their sequence a step. */
  draftedTokens: number;
  acceptedTokens: number;
  /** Forward passes. */
  steps: number;
  runningSequences: number;
  waitingSequences: number;
  /** The limits in effect. */
  maxSequences: number;
  maxStepTokens: number;
  weightBytes: number;
  /** The cache's limit, and what it holds now. */
  cacheBytes: number;
  cacheBytesUsed: number;
  /** Blocks of 16 tokens: held by unfinished sequences, idle (cached until evicted), and free. */
  blocks: { total: number; held: number; idle: number; free: number };
}

/** Weights or an adapter on the device. Submitting an update empties it. */
export type Staged = { readonly opaque: unique symbol };
export type InFlight = 'keep' | 'wait' | 'abort';
export type Hardware = CpuChoice & DeviceChoice & Numerics;

export type Staging = Hardware & { config: ModelConfig } & (
    | { modules: readonly LoraModule[] }
    | (Update & { partial: boolean; dtype?: 'bf16' | 'f16' })
  );

/** With an adapter, `staged` and `version` are its. */
type Work = { prompt: Int32Array; staged?: Staged; version?: number };

export type NativeRequest =
  | ({ kind: 'generate' } & Work & Generation)
  | ({ kind: 'score'; completions: Int32Array[]; temperature: number; topLogprobs: number } & Work)
  | { kind: 'classify'; prompt: Int32Array }
  | { kind: 'update'; staged: Staged; version: number; inFlight: InFlight }
  | { kind: 'pause'; inFlight: InFlight }
  /** Runs this many steps and then pauses: a barrier for whoever needs calls held at a known point. */
  | { kind: 'step'; steps: number }
  | { kind: 'resume' | 'clear-cache' };

export type NativeResult<Request extends NativeRequest> = Request extends { kind: 'generate' | 'score' }
  ? NativeSequence[]
  : Request extends { kind: 'classify' }
    ? Float32Array
    : true;

export interface NativeSequence extends Omit<NewTokens, 'index' | 'finishReason'> {
  /** 'running' only in the progress of a request that streams. */
  finish: 'stop-token' | 'stop-string' | 'length' | 'abort' | 'running';
}

export type ProgressListener = (progress: (NativeSequence & { index: number })[]) => void;
export type ProgressRouter = (id: number, progress: Parameters<ProgressListener>[0]) => void;

export interface NativeEngine {
  stage(staging: Staging): Promise<Staged>;
  /** Those in use, kept alive until discarded. */
  weights(): Staged;
  submit<Request extends NativeRequest>(request: Request): Promise<NativeResult<Request>> & { id: number };
  abort(id: number): void;
  stats(): EngineStats;
  /** Call once every submitted request has settled. */
  close(): void;
}

export interface NativeModel extends Hardware, StoredTensors {
  config: ModelConfig;
  cacheBytes?: number;
  speculation: `${boolean | 'always'}`;
  maxSequences?: number;
  maxStepTokens?: number;
  tokenBytes?: Uint8Array;
  tokenOffsets?: Int32Array;
}

export const loadEngine = nativeFunction<NativeModel & { onProgress: ProgressRouter }, Promise<NativeEngine>>(
  'loadEngine',
);
export const discardStaged = nativeFunction<{ staged: Staged }, void>('discardStaged');
