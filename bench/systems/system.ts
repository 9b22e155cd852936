import type { Workload } from '../../lib/jobs/bench/workloads/workload.js';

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

export interface System {
  name: string;
  /** How far its logprobs may lie from Coppice's, given the precision it computes in. */
  tolerance: number;
  /** Starts from an empty KV cache. */
  run(workload: Workload): Promise<Outcome>;
  close?(): Promise<void>;
}
