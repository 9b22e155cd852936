// What a figure was measured on.
import { readdirSync, readFileSync } from 'node:fs';
import { cpus, totalmem } from 'node:os';
import { VERSION } from '../core/package.js';
import { cpuInfo, gpuInfo } from '../kernels/device.js';

const CPU_FOLDER = '/sys/devices/system/cpu';
const MIN_ROTATION_BYTES = 128 * 2 ** 20;

export const cpuName = () => cpus()[0]?.model.trim() ?? process.arch;

/** A container's limit counts. */
export const memoryBytes = () => Math.min(totalmem(), process.constrainedMemory() || Infinity);

/** All the caches of the last level together. Null where the system does not say. */
export function lastLevelCacheBytes(root = CPU_FOLDER): number | null {
  try {
    const sizes = new Map<string, number>();
    for (const cpu of readdirSync(root).filter((name) => /^cpu\d+$/.test(name))) {
      const folder = `${root}/${cpu}/cache`;
      const last = readdirSync(folder)
        .filter((name) => name.startsWith('index'))
        .sort()
        .at(-1);
      const read = (name: string) => readFileSync(`${folder}/${last}/${name}`, 'utf8');
      sizes.set(read('shared_cpu_list'), Number.parseInt(read('size'), 10) * 1024);
    }
    return [...sizes.values()].reduce((sum, size) => sum + size, 0) || null;
  } catch {
    return null;
  }
}

export function defaultRotationBytes(): number {
  return Math.max(MIN_ROTATION_BYTES, 2 * (lastLevelCacheBytes() ?? 0));
}

export function examineMachine() {
  const { available, threads } = cpuInfo();
  const gpu = gpuInfo();
  return {
    machine: {
      cpu: cpuName(),
      cores: threads,
      cacheBytes: lastLevelCacheBytes(),
      memoryBytes: memoryBytes(),
      gpu: gpu.usable ? gpu.description : null,
      platform: `${process.platform} ${process.arch}`,
    },
    build: { coppice: VERSION, node: process.versions.node, instructionSets: available },
  };
}
