import { nativeFunction } from '../core/addon.js';
import type { CpuChoice } from '../kernels/cpu.js';
import type { OptimizerSettings } from './options.js';

const adamw = nativeFunction<object, number>('adamw');

export interface OptimizerState {
  /** Updates so far. */
  steps: number;
  /** The running means of the gradient, and of its square. */
  means: Float32Array;
  squares: Float32Array;
}

/** AdamW with clipping and warm-up. */
export class Optimizer {
  readonly state: OptimizerState;

  constructor(
    private readonly parameters: Float32Array,
    private readonly settings: OptimizerSettings,
    private readonly cpu: CpuChoice,
  ) {
    this.state = {
      steps: 0,
      means: new Float32Array(parameters.length),
      squares: new Float32Array(parameters.length),
    };
  }

  /** Of the next update. */
  rate(full = this.settings.learningRate): number {
    return full * Math.min(1, (this.state.steps + 1) / Math.max(this.settings.warmupSteps, 1));
  }

  /** Returns the gradient's norm before clipping. Nothing changes unless that is finite. */
  update(gradients: Float32Array, learningRate: number): number {
    const { parameters, settings, cpu, state } = this;
    const norm = adamw({
      ...cpu,
      ...settings,
      ...state,
      parameters,
      gradients,
      learningRate,
      step: state.steps + 1,
    });
    if (Number.isFinite(norm)) state.steps++;
    return norm;
  }
}
