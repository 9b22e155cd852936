import { nativeFunction } from '../core/addon.js';
import { CoppiceError } from '../core/errors.js';
import * as s from '../core/schema.js';
import { cpuInfo } from './cpu.js';

export const DEVICE_OPTIONS = ['auto', 'cpu', 'cuda'] as const;
export type DeviceOption = (typeof DEVICE_OPTIONS)[number];
export type Device = Exclude<DeviceOption, 'auto'>;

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

export function gpuInfo(): GpuInfo {
  return nativeGpuInfo({});
}

export function wantsTensorCores(): boolean {
  return process.env.COPPICE_TENSOR_CORES === '1';
}

/** Names the arithmetic: under another name, results may differ in their last bits. */
export function instructionSetOf(device: Device): string {
  if (device === 'cpu') return cpuInfo().instructionSet;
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
