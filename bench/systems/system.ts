import type { Workload } from '../../lib/bench/workloads/workload.js';

export interface Sample {
  tokens: number[];
  /** Over the whole vocabulary. Null where the system reports none for a token. */
  logprobs: (number | null)[];
}

export interface Outcome {
  /** Prefill included; loading the model not. */
  seconds: number;
  /** Prompt by prompt. Null from a system that only runs the forward passes. */
  samples: Sample[] | null;
}

export interface Identity {
  /** The program and its precision. */
  name: string;
  /** Of the systems of one name, only the fastest matters. */
  settings?: string;
  /** How far its logprobs may lie from the exact ones on average, given its precision. */
  tolerance: number;
}

export interface System extends Identity {
  /** Starts from an empty KV cache. */
  run(workload: Workload): Promise<Outcome>;
  close?(): Promise<void>;
}
