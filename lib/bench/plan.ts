// Which cases run on which targets.
import { CoppiceError, invalid, messageOf } from '../core/errors.js';
import { cpuInfo } from '../kernels/cpu.js';
import { chooseDevice, type Device, instructionSetOf } from '../kernels/device.js';
import { bytes } from '../text/format.js';
import { type Case, type CaseSettings, nameOf, type Target } from './case.js';
import { advantageCases } from './kernels/advantages.js';
import { attentionCases } from './kernels/attention.js';
import { environmentCases } from './kernels/environments.js';
import { fusedLossCases } from './kernels/fused-losses.js';
import { matmulCases } from './kernels/matmul.js';
import { overheadCases } from './kernels/overhead.js';
import { samplingCases } from './kernels/sampling.js';
import { tokenLossCases } from './kernels/token-losses.js';
import { memoryBytes } from './machine.js';
import type { Omission } from './results.js';
import type { UserModule } from './user-kernel.js';
import { workloadCases } from './workloads/cases.js';
import type { Engines } from './workloads/engines.js';

const KERNELS = [
  ...[matmulCases, attentionCases, samplingCases, tokenLossCases, fusedLossCases],
  ...[advantageCases, environmentCases, overheadCases],
];

export interface Choices {
  /** Regular expressions. A case has to match one. */
  filter: readonly string[];
  device: readonly Device[];
  isa?: readonly string[];
  threads?: readonly number[];
}

export interface Entrant {
  case: Case;
  targets: Target[];
}

export interface Plan {
  races: Entrant[][];
  skipped: Omission[];
}

function targetsOf({ device: devices, isa, threads }: Choices): Target[] {
  const { instructionSet, available, threads: cores } = cpuInfo();
  const unknown = isa?.find((set) => set !== 'all' && !available.includes(set));
  if (unknown !== undefined)
    throw invalid('--isa', `'all' or some of this machine's: ${available.join(', ')}`, unknown);
  const sets = isa?.includes('all') ? available : (isa ?? [instructionSet]);
  const counts = [...new Set(threads ?? [1, cores])].sort((a, b) => a - b);
  return devices.flatMap((device): Target[] => {
    chooseDevice(device);
    if (device === 'cuda') return [{ device, instructionSet: instructionSetOf(device), threads: 1 }];
    return sets.flatMap((instructionSet) => counts.map((threads) => ({ device, instructionSet, threads })));
  });
}

function filtered(cases: Case[], patterns: readonly string[]): Case[] {
  const matches = patterns.flatMap((pattern) => {
    let expression: RegExp;
    try {
      expression = new RegExp(pattern, 'i');
    } catch (error) {
      throw new CoppiceError('INVALID_ARGUMENT', `--filter: ${messageOf(error)}`);
    }
    const found = cases.filter((each) => expression.test(nameOf(each)));
    if (found.length > 0) return found;
    throw invalid(
      '--filter',
      'a pattern that matches one of the cases that --list shows with the same flags',
      pattern,
    );
  });
  return patterns.length === 0 ? cases : cases.filter((each) => matches.includes(each));
}

/** Before any case runs. A workload that is too large is skipped instead. */
function checkSize({ race, isWorkload, phases, floor, heldBytes }: Case): void {
  const least = heldBytes ?? (floor?.phases ?? phases).reduce((sum, phase) => sum + phase.bytes, 0);
  if (isWorkload || least <= memoryBytes()) return;
  const problem = `its ${bytes(least)} of arrays exceed this machine's memory`;
  throw new CoppiceError('OUT_OF_MEMORY', `${race}: ${problem}; choose smaller sizes`);
}

export function planRaces(
  settings: CaseSettings,
  choices: Choices,
  engines: Engines,
  user?: UserModule,
): Plan {
  const all = [...KERNELS.flatMap((cases) => cases(settings)), ...workloadCases(settings, engines)];
  const cases = filtered(all, choices.filter).filter(({ contract = '' }) => !user || user.kernels[contract]);
  if (cases.length === 0 && user)
    throw new CoppiceError('INVALID_ARGUMENT', `--kernel: ${user.name} has no function for the chosen cases`);

  const targets = targetsOf(choices);
  const counts = targets.filter(({ device }) => device === 'cpu').map(({ threads }) => threads);
  const races = new Map<string, Entrant[]>();
  const skipped: Omission[] = [];
  for (const each of cases) {
    const suits = ({ device, threads }: Target) => {
      if (device === 'cuda') return each.hasGpuKernel;
      if (each.isSerial) return threads === Math.min(...counts);
      return !each.isWorkload || choices.threads !== undefined || threads === Math.max(...counts);
    };
    const lacksKernel = choices.device.includes('cuda') && !each.hasGpuKernel;
    const reason = each.obstacle ?? (lacksKernel ? 'it does not run on a GPU' : undefined);
    if (reason) skipped.push({ case: nameOf(each), reason });
    if (each.obstacle || !targets.some(suits)) continue;
    checkSize(each);
    races.set(each.race, [...(races.get(each.race) ?? []), { case: each, targets: targets.filter(suits) }]);
  }
  if (races.size > 0) return { races: [...races.values()], skipped };
  throw new CoppiceError('INVALID_ARGUMENT', `no case can run: ${skipped[0].case}: ${skipped[0].reason}`);
}
