// The engines of the workloads, each loaded once for all of them.
import { Engine } from '../../engine/engine.js';
import type { Checkpoint } from '../../model/checkpoint.js';
import { select, type Target, targetName, type Variant } from '../case.js';
import type { Dtype } from '../random.js';
import type { ModelShape } from '../shapes.js';
import { withRandomModel } from './random-model.js';

export class Engines {
  readonly #loaded = new Map<string, Engine>();

  /** Without a checkpoint, the weights are random. */
  constructor(
    private readonly shape: ModelShape,
    private readonly checkpoint?: Checkpoint,
  ) {}

  /** A checkpoint runs in its own dtype, whichever of the three is asked for. */
  variants(wanted: readonly Variant[]): Variant[] {
    const own = this.checkpoint?.tensors.findLast(({ shape }) => shape?.length === 2)?.dtype.toLowerCase() as
      | Variant
      | undefined;
    return [...new Set(wanted.map((variant) => (variant === 'int8' ? variant : (own ?? variant))))];
  }

  async load(variant: Variant, targets: readonly Target[]): Promise<void> {
    const missing = targets.filter((target) => !this.#loaded.has(keyOf(variant, target)));
    if (missing.length === 0) return;
    const precision = variant === 'int8' ? 'int8' : 'exact';
    const loadFrom = async (folder: string) => {
      for (const target of missing) {
        select(target);
        const { device, threads } = target;
        this.#loaded.set(keyOf(variant, target), await Engine.load(folder, { device, threads, precision }));
      }
    };
    const dtype: Dtype = variant === 'int8' ? 'bf16' : variant;
    await (this.checkpoint ? loadFrom(this.checkpoint.folder) : withRandomModel(this.shape, dtype, loadFrom));
  }

  get(variant: Variant, target: Target): Engine {
    return this.#loaded.get(keyOf(variant, target)) as Engine;
  }

  async close(): Promise<void> {
    await Promise.all([...this.#loaded.values()].map((engine) => engine.close()));
  }
}

const keyOf = (variant: Variant, target: Target) => `${variant} ${targetName(target)}`;
