// The adapter in training. native/learner/parameter_store.h owns its tensors, their gradients and AdamW's state.
import { randomInt } from 'node:crypto';
import { nativeFunction } from '../core/addon.js';
import { invalid } from '../core/errors.js';
import { seededUniforms } from '../core/random.js';
import type { Hardware } from '../engine/native.js';
import { type LoraModule, loraSites, readAdapter, readAdapterConfig, tensorName } from '../model/adapter.js';
import type { Checkpoint } from '../model/checkpoint.js';
import type { FloatTensor } from '../model/safetensors.js';
import type { LearnerSettings } from './options.js';

/** By their names in PEFT. */
export type Tensors = Record<string, FloatTensor>;
/** `means` and `squares` are AdamW's running means of the gradient and of its square. */
export type TensorKind = 'values' | 'gradients' | 'means' | 'squares';

const createStore = nativeFunction<object, object>('createStore');
const readStore = nativeFunction<{ store: object; kind: TensorKind }, Tensors>('readStore');
const writeStore = nativeFunction('writeStore');
const updateStore = nativeFunction<object, number>('updateStore');
const closeStore = nativeFunction<{ store: object }>('closeStore');

export class Parameters {
  readonly store: object;
  /** Updates so far. */
  steps = 0;
  /** With the names of their tensors. */
  readonly #modules: LoraModule<string>[];

  private constructor(
    modules: readonly LoraModule[],
    /** The fields of adapter_config.json. */
    readonly config: object,
    hardware: Hardware,
  ) {
    this.#modules = modules.map((each) => ({
      ...each,
      down: tensorName(each.name, 'A'),
      up: tensorName(each.name, 'B'),
    }));
    this.store = createStore({ ...hardware, modules: this.#modules });
    for (const [i, { down, up }] of this.#modules.entries()) {
      this.write('values', down, modules[i].down);
      this.write('values', up, modules[i].up);
    }
  }

  /** From the folder that `settings` name, or else a new adapter. */
  static async create(base: Checkpoint, settings: LearnerSettings, hardware: Hardware): Promise<Parameters> {
    const { adapter } = settings;
    if (adapter === undefined) return new Parameters(...createAdapter(base, settings), hardware);
    const modules = await readAdapter(adapter, base.config);
    return new Parameters(modules, (await readAdapterConfig(adapter)).values, hardware);
  }

  /** Copies, in the store's order: a stacked layer's down matrices, then its up matrices. */
  read(kind: TensorKind): Tensors {
    return readStore({ store: this.store, kind });
  }

  write(kind: TensorKind, name: string, data: Float32Array): void {
    writeStore({ store: this.store, kind, name, data });
  }

  /** In PEFT's order: each module's down matrix, then its up matrix. */
  byModule(tensors: Tensors): [string, FloatTensor][] {
    return this.#modules.flatMap(({ down, up }) => [down, up]).map((name) => [name, tensors[name]]);
  }

  /** As an engine takes an adapter. */
  toModules(values: Tensors = this.read('values')): LoraModule[] {
    return this.#modules.map((each) => ({ ...each, down: values[each.down].data, up: values[each.up].data }));
  }

  /** One step of AdamW. Returns the gradient's norm before clipping, and changes nothing unless that is finite. */
  update({ betas: [beta1, beta2], ...settings }: LearnerSettings, learningRate: number): number {
    const step = this.steps + 1;
    const norm = updateStore({ ...settings, store: this.store, beta1, beta2, learningRate, step });
    if (Number.isFinite(norm)) this.steps++;
    return norm;
  }

  close(): void {
    closeStore({ store: this.store });
  }
}

/** As PEFT starts one: down is uniform within 1 / sqrt(inputs), and up is 0. */
function createAdapter(
  base: Checkpoint,
  { rank, alpha = 2 * rank, targetModules, seed = randomInt(2 ** 32) }: LearnerSettings,
): [modules: LoraModule[], config: object] {
  const sites = loraSites(base.config);
  const matches = (name: string, target: string) => `.${name}`.endsWith(`.${target}`);
  const known = [...new Set(sites.map(({ name }) => name.slice(name.lastIndexOf('.') + 1)))];
  const targets = targetModules ?? known;
  const unknown = targets.find((target) => !sites.some(({ name }) => matches(name, target)));
  if (unknown !== undefined) throw invalid('targetModules', `names among ${known.join(', ')}`, unknown);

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
  const config = {
    peft_type: 'LORA',
    task_type: 'CAUSAL_LM',
    base_model_name_or_path: base.name,
    revision: base.revision,
    r: rank,
    lora_alpha: alpha,
    lora_dropout: 0,
    bias: 'none',
    fan_in_fan_out: base.config.layout.transposed,
    target_modules: [...targets],
  };
  return [modules, config];
}
