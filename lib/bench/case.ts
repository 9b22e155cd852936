// What `coppice bench` times, and where.
import type { Device } from '../kernels/device.js';
import type { Dtype } from './inputs.js';
import type { BenchOptions, VARIANTS } from './options.js';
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
  bf16Ops?: number;
  int8Ops?: number;
  /** Those that have to come from memory, or go there. */
  bytes: number;
}

/** One implementation on one target. */
export interface Trial {
  run(calls: number): unknown;
  /** Throws a WrongResult unless the latest call was right. */
  verify(): unknown;
}

export type Opener = (target: Target) => Trial | Promise<Trial>;

export interface Resources {
  /** A trial takes turns over copies of its largest inputs, which fill this much. */
  rotationBytes: number;
  onClose(release: () => unknown): void;
}

export interface Case {
  /** Cases of one group take turns, and `variant` tells them apart. */
  group: string;
  variant?: string;
  /** The function of a user's module that may be timed beside it. */
  contract?: string;
  /** What one call gets done. */
  amount: { count: number; unit: string };
  /** Empty where the time is bound by neither arithmetic nor memory. */
  phases: Phase[];
  /** The least that the case has to do, in place of `phases`. */
  lowerBound?: Case;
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
  skipReason?: string;
  /** Makes the inputs and the reference. `openUser` gives nothing if the kernel declines them. */
  prepare(resources: Resources): { open: Opener; openUser?(kernel: UserKernel): Promise<Opener | undefined> };
}

export interface PlannedCase {
  case: Case;
  targets: Target[];
}

export type Variant = (typeof VARIANTS)[number];

/** The engine's precision, the dtype of the weights that it is given, and the ceiling of its products. */
export function variantParts(variant: Variant) {
  if (variant === 'int8') return { precision: 'int8', dtype: 'bf16', ceiling: 'int8Ops' } as const;
  if (variant === 'bf16-products') return { precision: 'bf16', dtype: 'bf16', ceiling: 'bf16Ops' } as const;
  return { precision: 'exact', dtype: variant, ceiling: 'flops' } as const;
}

export type CaseSettings = Omit<BenchOptions, 'shape'> & { shape: ModelShape };

export const caseName = ({ group, variant }: Case): string => (variant ? `${group}/${variant}` : group);
export const familyName = (caseName: string): string => caseName.split('/')[0];

export function targetName({ device, instructionSet, threads }: Target): string {
  return device === 'cpu' ? `${instructionSet}×${threads}` : instructionSet;
}

export function floatDtypes({ dtypes }: CaseSettings, usual: readonly Dtype[]): Dtype[] {
  return (dtypes ?? usual).filter((dtype) => dtype !== 'int8' && dtype !== 'bf16-products');
}

/** Makes `run` from a function that is one call. */
export const repeat =
  (call: () => unknown) =>
  async (calls: number): Promise<void> => {
    for (let done = 0; done < calls; done++) {
      const result = call();
      if (result instanceof Promise) await result;
    }
  };
