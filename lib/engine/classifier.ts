import { CoppiceError } from '../core/errors.js';
import { chooseCpu } from '../kernels/cpu.js';
import { chooseDevice } from '../kernels/device.js';
import { openCheckpoint } from '../model/checkpoint.js';
import { FILES, invalidModel } from '../model/files.js';
import type { Tokenizer } from '../model/tokenizer.js';
import { Dispatcher } from './dispatcher.js';
import type { EngineOptions } from './engine.js';
import { checkLimits } from './requests.js';

export type ClassifierOptions = Pick<EngineOptions, 'revision' | 'device' | 'cacheBytes'>;

/** A sequence classifier on an engine of its own, so that calls share steps and prefixes. */
export class Classifier {
  private constructor(
    readonly labels: readonly string[],
    readonly tokenizer: Tokenizer,
    private readonly padToken: number | null,
    private readonly dispatcher: Dispatcher,
  ) {}

  static async load(model: string, { revision, device, cacheBytes }: ClassifierOptions): Promise<Classifier> {
    const hardware = { ...chooseCpu(undefined), ...chooseDevice(device), precision: 'exact' } as const;
    const checkpoint = await openCheckpoint(model, { revision }, 'labels');
    const { folder, tensors, config } = checkpoint;
    const tokenizer = await checkpoint.tokenizer();
    if (!tokenizer) throw invalidModel(folder, `no ${FILES.tokenizer}`);
    const dispatcher = await Dispatcher.load(
      { ...hardware, config, where: folder, tensors, cacheBytes },
      checkLimits(),
    );
    return new Classifier(config.labels, tokenizer, config.padToken, dispatcher);
  }

  /** One for each label. As in transformers, they are read at the last token that is not padding. */
  logits(ids: readonly number[], signal?: AbortSignal): Promise<Float32Array> {
    const last = ids.findLastIndex((id) => id !== this.padToken);
    const prompt = Int32Array.from(ids.slice(0, Math.max(last, 0) + 1));
    return this.dispatcher.call(async () => {
      const logits = await this.dispatcher.submit(
        Promise.resolve({ kind: 'classify', prompt } as const),
        signal,
      );
      if (logits) return logits;
      throw new CoppiceError('ABORTED', 'the classification was aborted');
    });
  }

  close(): Promise<void> {
    return this.dispatcher.close();
  }
}
