import { CoppiceError } from '../core/errors.js';
import { FILES, invalidModel } from '../model/files.js';
import type { Tokenizer } from '../model/tokenizer.js';
import { type EngineOptions, loadModel, nameOptionsOf } from './load.js';

/** A sequence classifier on an engine of its own, so that calls share steps and prefixes. */
export interface Classifier {
  labels: readonly string[];
  tokenizer: Tokenizer;
  /** One for each label. As in transformers, they are read at the last token that is not padding. */
  logits(ids: readonly number[], signal?: AbortSignal): Promise<Float32Array>;
  close(): Promise<void>;
}

export async function loadClassifier(model: string, options: EngineOptions): Promise<Classifier> {
  const { checkpoint, tokenizer, dispatcher } = await loadModel(model, options, 'labels');
  if (!tokenizer) {
    await dispatcher.close();
    throw invalidModel(checkpoint.folder, `no ${FILES.tokenizer}`);
  }
  const { labels, padToken } = checkpoint.config;
  const logits: Classifier['logits'] = (ids, signal) =>
    dispatcher.call(async () => {
      const last = ids.findLastIndex((id) => id !== padToken);
      const prompt = Int32Array.from(ids.slice(0, Math.max(last, 0) + 1));
      const request = Promise.resolve({ kind: 'classify', prompt } as const);
      const result = await dispatcher.submit(request, signal).catch(nameOptionsOf('the classifier'));
      if (result) return result;
      throw new CoppiceError('ABORTED', 'the classification was aborted');
    });
  return { labels, tokenizer, logits, close: () => dispatcher.close() };
}
