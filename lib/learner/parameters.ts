import { randomInt } from 'node:crypto';
import { invalid } from '../core/errors.js';
import { seededUniforms } from '../core/random.js';
import { type LoraModule, loraSites, tensorName } from '../model/adapter.js';
import type { ModelConfig } from '../model/config.js';
import type { FloatTensor } from '../model/safetensors.js';
import type { AdapterOptions } from './options.js';

/** An adapter as one flat array, which its gradient and the optimizer's moments are laid out like. */
export class Parameters {
  readonly values: Float32Array;
  readonly #stacks: LoraModule[][];

  constructor(
    initial: readonly LoraModule[],
    /** The fields of its adapter_config.json. */
    readonly config: Readonly<Record<string, unknown>>,
  ) {
    this.#stacks = stacksOf(initial);
    this.values = new Float32Array(initial.reduce((sum, { down, up }) => sum + down.length + up.length, 0));
    const modules = this.modulesIn(this.values);
    for (const [i, { down, up }] of modules.entries()) {
      down.set(initial[i].down);
      up.set(initial[i].up);
    }
    this.#stacks = stacksOf(modules);
  }

  /** As PEFT starts one: down is uniform within 1 / sqrt(inputs), and up is 0. */
  static create(
    model: ModelConfig,
    base: { name: string; revision: string | null },
    { rank = 16, alpha = 2 * rank, targetModules, seed = randomInt(2 ** 32) }: AdapterOptions,
  ): Parameters {
    const sites = loraSites(model);
    const matches = (name: string, target: string) => `.${name}`.endsWith(`.${target}`);
    const known = [...new Set(sites.map(({ name }) => name.slice(name.lastIndexOf('.') + 1)))];
    const targets = targetModules ?? known;
    const stray = targets.find((target) => !sites.some(({ name }) => matches(name, target)));
    if (stray !== undefined) throw invalid('targetModules', `names among ${known.join(', ')}`, stray);

    const uniform = seededUniforms(seed);
    let drawn = 0;
    const modules = sites
      .filter(({ name }) => targets.some((target) => matches(name, target)))
      .map((site) => ({
        ...site,
        rank,
        scale: alpha / rank,
        down: new Float32Array(rank * site.cols).map(() => (2 * uniform(drawn++) - 1) / Math.sqrt(site.cols)),
        up: new Float32Array(site.rows * rank),
      }));
    return new Parameters(modules, {
      peft_type: 'LORA',
      task_type: 'CAUSAL_LM',
      base_model_name_or_path: base.name,
      revision: base.revision,
      r: rank,
      lora_alpha: alpha,
      lora_dropout: 0,
      bias: 'none',
      fan_in_fan_out: model.layout.transposed,
      target_modules: [...targets],
    });
  }

  /** Views of an array like `values`. A stacked layer has the down matrices of its modules, then their up matrices. */
  modulesIn(flat: Float32Array): LoraModule[] {
    let end = 0;
    const take = ({ length }: Float32Array) => {
      end += length;
      return flat.subarray(end - length, end);
    };
    return this.#stacks.flatMap((stack) => {
      const downs = stack.map(({ down }) => take(down));
      return stack.map((module, i) => ({ ...module, down: downs[i], up: take(module.up) }));
    });
  }

  /** The same views, by their names in PEFT. */
  tensorsIn(flat: Float32Array): Map<string, FloatTensor> {
    return new Map(
      this.modulesIn(flat).flatMap(({ name, rank, rows, cols, down, up }) => [
        [tensorName(name, 'A'), { data: down, shape: [rank, cols] }],
        [tensorName(name, 'B'), { data: up, shape: [rows, rank] }],
      ]),
    );
  }

  /** As native/binding/learner.cpp reads it. */
  get layers(): object[] {
    return this.#stacks.map((modules) => ({
      layer: modules[0].layer,
      part: PARTS.indexOf(modules[0].linear.split('.')[2]),
      modules,
    }));
  }
}

/** In the order of LayerAdapter in native/model/weights.h. */
const PARTS = ['qkv', 'attentionOut', 'mlpIn', 'mlpOut'];

/** The modules of each stacked layer. */
function stacksOf(modules: readonly LoraModule[]): LoraModule[][] {
  const linears = new Set(modules.map(({ linear }) => linear));
  return [...linears].map((name) => modules.filter(({ linear }) => linear === name));
}
