// From a model's name and the options of `Engine.load` to a running native engine.
import { CoppiceError, invalid } from '../core/errors.js';
import * as s from '../core/schema.js';
import { chooseCpu, chooseDevice, cpuInfo, DEVICE_OPTIONS, threadsSchema } from '../kernels/device.js';
import {
  type Checkpoint,
  type CheckpointOptions,
  checkpointFields,
  openCheckpoint,
} from '../model/checkpoint.js';
import type { Tokenizer } from '../model/tokenizer.js';
import { Dispatcher, limitsSchema } from './dispatcher.js';
import type { Hardware } from './native.js';
import { differingNumerics, EXACT, numericsFields, numericsOf } from './numerics.js';

export const maxSequencesSchema = s.integer(1, 65_536);
export const maxStepTokensSchema = s.integer(1, 131_072);

const speculationSchema = s.custom<boolean | 'always'>(
  "true, false or 'always'",
  (value) => typeof value === 'boolean' || value === 'always',
);

const optionsSchema = s.options({
  /** Default: the cores that the process may use. Results do not depend on it. */
  threads: s.optional(threadsSchema),
  /** The most that the KV cache takes. Default: half the device's memory left after the weights. */
  cacheBytes: s.optional(s.number(1, Number.MAX_SAFE_INTEGER)),
  /** The most that run at once; the others wait. Default: 256 to 4,096, by the device's size. */
  maxSequences: s.optional(maxSequencesSchema),
  /** The most tokens in one forward pass. Default: twice `maxSequences` or its default, whichever is more. */
  maxStepTokens: s.optional(maxStepTokensSchema),
  /** Default 'auto': a GPU if the addon was built with CUDA and finds one, else the CPU. */
  device: s.optional(s.oneOf(DEVICE_OPTIONS), 'auto'),
  ...numericsFields,
  /** Default true: verify guessed tokens as extra rows, where that is faster. Results do not depend on it. */
  speculation: s.optional(speculationSchema, true),
  ...checkpointFields,
  limits: s.optional(limitsSchema, {}),
});
export type EngineOptions = s.Input<typeof optionsSchema> & CheckpointOptions;

export interface LoadedModel {
  checkpoint: Checkpoint;
  tokenizer: Tokenizer | null;
  hardware: Hardware;
  dispatcher: Dispatcher;
}

export async function loadModel(
  model: string,
  options: EngineOptions,
  head: 'tokens' | 'labels',
): Promise<LoadedModel> {
  const settings = s.parse('Engine.load', optionsSchema, options);
  const { device, cacheBytes, maxSequences, maxStepTokens, revision, onProgress } = settings;
  const numerics = numericsOf(settings);
  const [rounded] = differingNumerics(numerics, EXACT);
  if (rounded && device === 'cuda')
    throw invalid(`\`${rounded}\``, `'${EXACT[rounded]}' on a GPU`, numerics[rounded]);
  const hardware = { ...chooseCpu(settings.threads), ...chooseDevice(rounded ? 'cpu' : device), ...numerics };
  cpuInfo(); // A missing addon or instruction set should fail before a long download.

  const checkpoint = await openCheckpoint(model, { revision, onProgress }, head);
  const { config, folder: where, tensors } = checkpoint;
  const tokenizer = await checkpoint.tokenizer();
  const texts = head === 'tokens' ? tokenizer?.tokenBytes() : undefined; // for stop strings
  const vocabulary = { tokenBytes: texts?.bytes, tokenOffsets: texts?.offsets };
  const speculation = `${settings.speculation}` as const;
  const native = {
    speculation,
    ...hardware,
    ...vocabulary,
    config,
    where,
    tensors,
    cacheBytes,
    maxSequences,
    maxStepTokens,
  };
  const dispatcher = await Dispatcher.load(native, settings.limits);
  return { checkpoint, tokenizer, hardware, dispatcher };
}

/** Rethrows the error of an engine that is not the policy. In backquotes, a command would show the policy's flag. */
export function nameOptionsOf(owner: string): (error: unknown) => never {
  return (error) => {
    if (!(error instanceof CoppiceError)) throw error;
    const message = error.message.replace(/`(cacheBytes|kvDtype[^`]*)`/g, `${owner}'s option $1`);
    throw message === error.message ? error : new CoppiceError(error.code, message);
  };
}
