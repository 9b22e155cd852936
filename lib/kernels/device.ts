// The hardware that kernels run on.
import { nativeFunction } from '../core/addon.js';
import { CoppiceError } from '../core/errors.js';
import * as s from '../core/schema.js';

export const threadsSchema = s.integer(1, 1024);
export const DEVICE_OPTIONS = ['auto', 'cpu', 'cuda'] as const;
export type DeviceOption = (typeof DEVICE_OPTIONS)[number];
export type Device = Exclude<DeviceOption, 'auto'>;

export interface CpuInfo {
  /** The one in use: the fastest, unless COPPICE_ISA names another. */
  instructionSet: string;
  /** The one that has its bits in every precision but bf16: `avx512` for `amx`. It may be the same. */
  baseSet: string;
  /** Those that this machine runs, fastest first. */
  available: string[];
  /** The kernels' default: the physical cores within the process's affinity and cgroup limits. */
  threads: number;
  /** Within the same limits. */
  logicalCpus: number;
}

/** '' and 0 leave the choice to the addon. */
export interface CpuChoice {
  instructionSet: string;
  threads: number;
}

/** The first visible GPU. */
export interface GpuInfo {
  usable: boolean;
  /** Its name, or why there is none to use. */
  description: string;
}

export interface DeviceChoice {
  device: Device;
  tensorCores: boolean;
}

const nativeGpuInfo = nativeFunction<object, GpuInfo>('gpuInfo');
const nativeCpuInfo = nativeFunction<CpuChoice, CpuInfo>('cpuInfo');

export function chooseCpu(threads = 0): CpuChoice {
  return { instructionSet: process.env.COPPICE_ISA ?? '', threads };
}

export function cpuInfo(): CpuInfo {
  return nativeCpuInfo(chooseCpu());
}

export function gpuInfo(): GpuInfo {
  return nativeGpuInfo({});
}

export function wantsTensorCores(): boolean {
  return process.env.COPPICE_TENSOR_CORES === '1';
}

/** Names the arithmetic: under another name, results may differ in their last bits. */
export function nameArithmetic(device: Device, precision = 'exact'): string {
  if (device === 'cpu') return cpuInfo()[precision === 'bf16' ? 'instructionSet' : 'baseSet'];
  return wantsTensorCores() ? 'cuda-tensor-cores' : 'cuda';
}

export function chooseDevice(option: unknown = 'auto'): DeviceChoice {
  const wanted = s.parse('device', s.oneOf(DEVICE_OPTIONS), option);
  if (wanted !== 'cpu') {
    const { usable, description } = gpuInfo();
    if (usable) return { device: 'cuda', tensorCores: wantsTensorCores() };
    if (wanted === 'cuda') throw new CoppiceError('UNAVAILABLE', `device: cannot use CUDA: ${description}`);
  }
  return { device: 'cpu', tensorCores: false };
}
