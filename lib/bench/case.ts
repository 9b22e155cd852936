// What is timed, and where.
import type { Device } from '../kernels/device.js';
import type { Dtype } from './random.js';
import type { ModelShape } from './shapes.js';
import type { UserKernel } from './user-kernel.js';

export interface Target {
  device: Device;
  /** On a GPU, 'cuda' or 'cuda-tensor-cores'. */
  instructionSet: string;
  /** 1 on a GPU. */
  threads: number;
}

/** Work that can overlap: it takes at least the longer of its arithmetic and its memory traffic. */
export interface Phase {
  flops?: number;
  int8Ops?: number;
  /** Those that have to come from memory, or go there. */
  bytes: number;
}

/** One contender on one device. It serves all the targets of that device. */
export interface Trial {
  run(target: Target, calls: number): void | Promise<void>;
  /** Throws a WrongResult unless the latest call was right. */
  verify(target: Target): void | Promise<void>;
  close?(): void | Promise<void>;
}

/** A case's inputs and reference. */
export interface Prepared {
  open(device: Device, targets: readonly Target[]): Trial | Promise<Trial>;
  /** Undefined if the kernel declines these inputs. */
  openRival?(kernel: UserKernel): Promise<Trial | undefined>;
}

export interface Case {
  /** Cases of one race take turns. */
  race: string;
  /** Tells the cases of a race apart. */
  variant?: string;
  /** The function of a user's module that may race it. */
  contract?: string;
  /** What one call gets done. */
  amount: { count: number; unit: string };
  /** Empty where the time is bound by neither arithmetic nor memory. */
  phases: Phase[];
  /** The least that the case has to do, to stand in for `phases`. */
  floor?: Case;
  /** It gets few rounds. */
  isSlow?: boolean;
  /** It runs on an engine, a call a round. */
  isWorkload?: boolean;
  /** Threads make no difference to it. */
  isSerial?: boolean;
  hasGpuKernel?: boolean;
  /** Of its inputs and outputs, where `phases` leave some out. */
  heldBytes?: number;
  /** Why it cannot run anywhere. */
  obstacle?: string;
  /** A trial takes turns over copies of its largest inputs, which fill `rotationBytes`. */
  prepare(rotationBytes: number): Prepared | Promise<Prepared>;
}

export type Variant = Dtype | 'int8';

export interface CaseSettings {
  shape: ModelShape;
  /** Undefined leaves each kernel its usual ones. */
  dtypes?: readonly Variant[];
  rows: readonly number[];
  matmul?: readonly (readonly [inputs: number, outputs: number])[];
  batch: number;
  context: readonly number[];
  shrink: number;
}

export const nameOf = ({ race, variant }: Case) => (variant ? `${race}/${variant}` : race);
export const familyOf = (name: string) => name.split('/')[0];

export function targetName({ device, instructionSet, threads }: Target): string {
  return device === 'cpu' ? `${instructionSet}×${threads}` : instructionSet;
}

export function floatDtypes({ dtypes }: CaseSettings, usual: readonly Dtype[]): Dtype[] {
  return (dtypes ?? usual).filter((dtype) => dtype !== 'int8');
}

/** The library's functions take their instruction set from the environment, at each call. */
export function select({ device, instructionSet }: Target): void {
  if (device === 'cpu') process.env.COPPICE_ISA = instructionSet;
}
