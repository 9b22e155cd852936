import { freemem } from 'node:os';
import type { Command } from 'commander';
import { memoryBytes } from '../bench/machine.js';
import { messageOf } from '../core/errors.js';
import { VERSION } from '../core/package.js';
import { cpuInfo, type GpuInfo, gpuInfo, wantsTensorCores } from '../kernels/device.js';
import { cacheFolder, isOffline } from '../model/hub/settings.js';
import { bytes } from '../text/format.js';
import { labelledText } from '../text/table.js';

export function addDoctorCommand(program: Command): void {
  program
    .command('doctor')
    .option('--json', 'print the findings as JSON')
    .action(({ json }: { json?: boolean }) => {
      const findings = examine();
      process.stdout.write(`${json ? JSON.stringify(findings) : findingsText(findings)}\n`);
      if (!findings.addon.loaded) process.exitCode = 1;
    });
}

type Findings = ReturnType<typeof examine>;

function examine() {
  return {
    coppice: VERSION,
    node: process.versions.node,
    platform: `${process.platform} ${process.arch}`,
    addon: examineAddon(),
    memory: { totalBytes: memoryBytes(), freeBytes: Math.min(freemem(), process.availableMemory()) },
    modelCache: { folder: cacheFolder(), offline: isOffline() },
  };
}

function examineAddon() {
  try {
    return { loaded: true as const, ...cpuInfo(), cuda: { ...gpuInfo(), tensorCores: wantsTensorCores() } };
  } catch (error) {
    return { loaded: false as const, error: messageOf(error) };
  }
}

function cudaText({ usable, description, tensorCores }: GpuInfo & { tensorCores: boolean }): string {
  return usable ? `${description}, tensor cores ${tensorCores ? 'on' : 'off'}` : `not in use: ${description}`;
}

function findingsText({ coppice, node, platform, addon, memory, modelCache }: Findings): string {
  return `coppice ${coppice}\n${labelledText([
    ['node', `${node} on ${platform}`],
    ['addon', addon.loaded ? 'loaded' : addon.error],
    ['instruction set', addon.loaded && `${addon.instructionSet} (available: ${addon.available.join(', ')})`],
    ['threads', addon.loaded && String(addon.threads)],
    ['cuda', addon.loaded && cudaText(addon.cuda)],
    ['memory', `${bytes(memory.freeBytes)} free of ${bytes(memory.totalBytes)}`],
    ['model cache', `${modelCache.folder}${modelCache.offline ? ' (offline)' : ''}`],
  ])}`;
}
