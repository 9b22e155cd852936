// LoRA modules: where a model can have them, and how the decoder takes them.
import type { ModelConfig } from './config.js';
import type { TensorSource, WeightSources } from './spec.js';
import { layerShapes, partSizes } from './weights.js';

/** A stacked layer has up to three modules, and native/model/weights.h has room for them all. */
export const MAX_RANK = 256;
/** In the order of LayerAdapter in native/model/weights.h. */
const PARTS = ['qkv', 'attentionOut', 'mlpIn', 'mlpOut'] as const;

/** A linear module of the checkpoint: some rows of one of the decoder's stacked layers. */
export interface LoraSite {
  /** As transformers has it, such as 'model.layers.0.self_attn.q_proj'. */
  name: string;
  layer: number;
  /** An index into PARTS. */
  part: number;
  firstRow: number;
  rows: number;
  cols: number;
  /** Of the whole stacked layer. */
  stackRows: number;
}

/** Adds scale * up * down to the site's weight. */
export interface LoraModule extends LoraSite {
  rank: number;
  scale: number;
  /** [rank, cols] */
  down: Float32Array;
  /** [rows, rank] */
  up: Float32Array;
}

export function tensorName(module: string, kind: 'A' | 'B'): string {
  return `base_model.model.${module}.lora_${kind}.weight`;
}

export function loraSites({ spec, layout }: ModelConfig): LoraSite[] {
  const shapes = layerShapes(spec);
  const sites: LoraSite[] = [];
  for (let layer = 0; layer < spec.layerCount; layer++) {
    for (const [part, key] of PARTS.entries()) {
      const { names } = layout.layer[key];
      const { outputs, inputs: cols = 0 } = shapes[key];
      const stackRows = outputs.reduce((a, b) => a + b);
      let firstRow = 0;
      for (const [i, rows] of partSizes(names, outputs).entries()) {
        const name = `${layout.prefix}${layout.layers}.${layer}.${names[i]}`;
        sites.push({ name, layer, part, firstRow, rows, cols, stackRows });
        firstRow += rows;
      }
    }
  }
  return sites;
}

/** The modules of each stacked layer. They come in the order of `loraSites`. */
export function stacksOf<Site extends LoraSite>(modules: readonly Site[]): Site[][] {
  const stacks: Site[][] = [];
  for (const module of modules) {
    const [first] = stacks.at(-1) ?? [];
    if (first?.layer === module.layer && first.part === module.part) stacks.at(-1)?.push(module);
    else stacks.push([module]);
  }
  return stacks;
}

export function loraSources(modules: readonly LoraModule[]): WeightSources {
  return Object.assign({}, ...stacksOf(modules).map(stacked));
}

/** The down matrices go on top of each other, and the up matrices along a diagonal. */
function stacked(modules: readonly LoraModule[]): WeightSources {
  const [{ layer, part, cols, stackRows }] = modules;
  const ranks = modules.reduce((sum, { rank }) => sum + rank, 0);
  const [downs, ups] = [new Float32Array(ranks * cols), new Float32Array(stackRows * ranks)];
  let firstRank = 0;
  for (const { down, up, rows, rank, scale, firstRow } of modules) {
    downs.set(down, firstRank * cols);
    for (let row = 0; row < rows; row++) {
      for (let i = 0; i < rank; i++)
        ups[(firstRow + row) * ranks + firstRank + i] = scale * up[row * rank + i];
    }
    firstRank += rank;
  }
  const name = `layers.${layer}.${PARTS[part]}`;
  const source = (values: Float32Array, rows: number): TensorSource[] => [
    {
      name,
      data: new Uint8Array(values.buffer),
      dtype: 'f32',
      rows,
      cols: values.length / rows,
      transposed: false,
    },
  ];
  return { [`${name}.down`]: source(downs, ranks), [`${name}.up`]: source(ups, stackRows) };
}
