// Which cases run on which targets.

import { basename } from 'node:path';
import { badOptions, CoppiceError, invalid, messageOf } from '../core/errors.js';
import { groupBy } from '../core/lists.js';
import { chooseDevice, cpuInfo, nameArithmetic } from '../kernels/device.js';
import { type CheckpointOptions, openCheckpoint } from '../model/checkpoint.js';
import { bytes } from '../text/format.js';
import { type Case, caseName, type PlannedCase, type Target } from './case.js';
import { totalWork } from './ceilings.js';
import { advantageCases } from './kernels/advantages.js';
import { attentionCases } from './kernels/attention.js';
import { environmentCases, overheadCases } from './kernels/environments.js';
import { lossCases } from './kernels/losses.js';
import { matmulCases } from './kernels/matmul.js';
import { samplingCases } from './kernels/sampling.js';
import { memoryBytes } from './machine.js';
import type { BenchOptions } from './options.js';
import type { Omission } from './results.js';
import { checkpointShape, parseShape } from './shapes.js';
import { loadUserModule } from './user-kernel.js';
import { Engines, workloadCases } from './workloads/cases.js';

export async function planBench(options: BenchOptions, onProgress?: CheckpointOptions['onProgress']) {
  const { model, revision, kernel } = options;
  const user = kernel === undefined ? undefined : await loadUserModule(kernel);
  const checkpoint = model === undefined ? undefined : await openCheckpoint(model, { revision, onProgress });
  const shape = checkpoint
    ? checkpointShape(basename(checkpoint.name), checkpoint)
    : parseShape(options.shape);
  const settings = { ...options, shape };
  const engines = new Engines(shape, checkpoint);
  const all = [
    ...[matmulCases, attentionCases, samplingCases, lossCases].flatMap((list) => list(settings)),
    ...[advantageCases, environmentCases, overheadCases].flatMap((list) => list(settings)),
    ...workloadCases(settings, engines),
  ];
  const isTimed = ({ contract = '' }: Case) => !user || user.kernels[contract];
  const cases = filterCases(all, options.filter).filter(isTimed);
  if (cases.length === 0 && user)
    throw badOptions(`\`kernel\`: ${user.name} has no function for the chosen cases`);
  return { ...assignTargets(cases, options), engines, user };
}

function filterCases(cases: Case[], patterns: readonly string[]): Case[] {
  const matches = patterns.flatMap((pattern) => {
    let expression: RegExp;
    try {
      expression = new RegExp(pattern, 'i');
    } catch (error) {
      throw badOptions(`\`filter\`: ${messageOf(error)}`);
    }
    const found = cases.filter((each) => expression.test(caseName(each)));
    if (found.length > 0) return found;
    throw invalid('`filter`', 'a pattern that matches one of the cases that `list` shows', pattern);
  });
  return patterns.length === 0 ? cases : cases.filter((each) => matches.includes(each));
}

function listTargets({ device: devices, isa, threads }: BenchOptions): Target[] {
  const { instructionSet, available, threads: cores } = cpuInfo();
  const unknown = isa?.find((set) => set !== 'all' && !available.includes(set));
  if (unknown !== undefined)
    throw invalid('`isa`', `'all' or some of this machine's: ${available.join(', ')}`, unknown);
  const sets = isa?.includes('all') ? available : (isa ?? [instructionSet]);
  const counts = [...new Set(threads ?? [1, cores])].sort((a, b) => a - b);
  return devices.flatMap((device): Target[] => {
    chooseDevice(device);
    if (device === 'cuda') return [{ device, instructionSet: nameArithmetic(device), threads: 1 }];
    return sets.flatMap((instructionSet) => counts.map((threads) => ({ device, instructionSet, threads })));
  });
}

function assignTargets(cases: Case[], options: BenchOptions) {
  const available = listTargets(options);
  const counts = available.filter(({ device }) => device === 'cpu').map(({ threads }) => threads);
  const planned: PlannedCase[] = [];
  const skipped: Omission[] = [];
  for (const each of cases) {
    const targets = available.filter(({ device, threads }) => {
      if (device === 'cuda') return each.hasGpuKernel;
      if (each.isSerial) return threads === Math.min(...counts);
      return !each.isWorkload || options.threads !== undefined || threads === Math.max(...counts);
    });
    const lacksKernel = options.device.includes('cuda') && !each.hasGpuKernel;
    const reason = each.skipReason ?? (lacksKernel && 'it does not run on a GPU');
    if (reason) skipped.push({ case: caseName(each), reason });
    if (each.skipReason || targets.length === 0) continue;
    checkSize(each);
    planned.push({ case: each, targets });
  }
  const groups = [...groupBy(planned, (each) => each.case.group).values()];
  if (groups.length > 0) return { groups, skipped };
  throw badOptions(`no case can run: ${skipped[0].case}: ${skipped[0].reason}`);
}

/** Before any case runs. A workload that is too large is skipped instead. */
function checkSize({ group, isWorkload, phases, lowerBound, heldBytes }: Case): void {
  const least = heldBytes ?? totalWork(lowerBound?.phases ?? phases, 'bytes');
  if (isWorkload || least <= memoryBytes()) return;
  const problem = `its ${bytes(least)} of arrays exceed this machine's memory`;
  throw new CoppiceError('OUT_OF_MEMORY', `${group}: ${problem}; choose smaller sizes`);
}
