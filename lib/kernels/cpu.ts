import { nativeFunction } from '../core/addon.js';
import * as s from '../core/schema.js';

export const threadsSchema = s.integer(1, 256);

export interface CpuInfo {
  /** The one in use: the fastest, unless COPPICE_ISA names another. */
  instructionSet: string;
  /** Those that this machine runs, fastest first. */
  available: string[];
  /** The default, from the process's affinity and cgroup limits. */
  threads: number;
}

/** '' and 0 leave the choice to the addon. */
export interface CpuChoice {
  instructionSet: string;
  threads: number;
}

const nativeCpuInfo = nativeFunction<CpuChoice, CpuInfo>('cpuInfo');

export function chooseCpu(threads?: unknown): CpuChoice {
  return {
    instructionSet: process.env.COPPICE_ISA ?? '',
    threads: threads === undefined ? 0 : s.parse('threads', threadsSchema, threads),
  };
}

export function cpuInfo(): CpuInfo {
  return nativeCpuInfo(chooseCpu());
}
