import { setMaxListeners } from 'node:events';
import { isList } from '../core/check.js';
import { CoppiceError } from '../core/errors.js';
import type {
  Completion,
  GenerateRequest,
  Policy,
  Prompt,
  Score,
  ScoreRequest,
  TokenIds,
} from '../core/policy.js';
import { INT32_MAX } from '../core/schema.js';
import { Prompts } from '../engine/prompts.js';
import { checkScore } from '../engine/requests.js';
import { decodeSample } from '../engine/results.js';
import type { Tokenizer } from '../model/tokenizer.js';
import type { Endpoints } from './endpoints.js';
import { isRefusal, Transient } from './http.js';
import type { ServedModel } from './model-card.js';
import { checkOptions, type RemotePolicyOptions, type Settings } from './options.js';
import { checkSamples, emptySample, refuseAdapter, type Sample, type SampleParams } from './protocol.js';
import { findTokenizer, type LocalTokenizer, ServerTokenizer } from './tokenizer.js';

export type { RemotePolicyOptions };

interface Connected {
  endpoints: Endpoints;
  model: ServedModel;
  local: LocalTokenizer | null;
  /** The local one if there is one, else the server's. */
  encoder: Tokenizer | ServerTokenizer;
  prompts: Prompts;
}

/** A model on vLLM, SGLang or Coppice servers. It connects at its first call. */
export class RemotePolicy implements Policy {
  readonly #settings: Settings;
  readonly #closing = new AbortController();
  readonly #calls = new Set<AbortController>();
  #endpoints: Endpoints | undefined;
  #connecting: Promise<Connected> | undefined;

  constructor(options: RemotePolicyOptions) {
    this.#settings = checkOptions(options);
    setMaxListeners(0, this.#closing.signal);
  }

  /** Asks the servers what they are and loads the tokenizer, unless that has been done. */
  async connect(): Promise<ServedModel> {
    return { ...(await this.#connect()).model };
  }

  /** Null if only the server can tokenize. */
  async loadTokenizer(): Promise<Tokenizer | null> {
    return (await this.#connect()).local?.tokenizer ?? null;
  }

  /** An aborted call resolves with its unfinished samples empty, or rejects if its prompt has no ids yet. */
  async generate(request: GenerateRequest): Promise<Completion[]> {
    const allParams = checkSamples(request);
    const prompt = copyPrompt(request.prompt);
    return this.#call(request.signal, async (signal, unlessAborted) => {
      const { endpoints, prompts, local } = await unlessAborted(this.#connect());
      const ids = await unlessAborted(prompts.ids(prompt));
      const samples = allParams.map(async (params) => {
        const sample = await unlessAborted(this.#sample(endpoints, ids, params, signal)).catch((error) => {
          if (!signal.aborted) throw error;
          return emptySample(params, 'abort');
        });
        return toCompletion(ids, params, sample, local?.tokenizer);
      });
      return Promise.all(samples);
    });
  }

  /** Strings are tokenized apart from the prompt, without special tokens. An aborted call rejects. */
  async score(request: ScoreRequest): Promise<Score[]> {
    const { completions, ...scoring } = checkScore(request, INT32_MAX);
    refuseAdapter(request);
    const prompt = copyPrompt(request.prompt);
    return this.#call(request.signal, async (signal, unlessAborted) => {
      const { endpoints, prompts, encoder } = await unlessAborted(this.#connect());
      const ids = await unlessAborted(prompts.ids(prompt));
      const scores = completions.map(async (given) => {
        const tokens = Int32Array.from(
          typeof given === 'string' ? await encoder.encodeInput(given, { addSpecialTokens: false }) : given,
        );
        if (tokens.length > 0) await prompts.ids(tokens); // An id beyond the vocabulary can crash a server.
        return endpoints.run(undefined, signal, (server) => server.score(ids, tokens, scoring, signal));
      });
      return unlessAborted(Promise.all(scores));
    });
  }

  /** @internal Rejects if that cannot be known: there is no tokenizer here, and the server takes no messages. */
  async hasChatTemplate(): Promise<boolean> {
    const { local, encoder } = await this.#connect();
    if (local) return local.tokenizer.hasChatTemplate;
    try {
      await encoder.chat([{ role: 'user', content: '?' }]);
      return true;
    } catch (error) {
      if (isRefusal(error) && /chat template|no tokenizer/i.test(error.message)) return false;
      throw error;
    }
  }

  /** @internal Empty if there is no tokenizer here, and the server lacks the route. */
  async decode(ids: TokenIds): Promise<string> {
    const { local, encoder } = await this.#connect();
    return encoder.decode(ids).catch((error) => {
      if (local || !isRefusal(error)) throw error;
      return '';
    });
  }

  /** @internal Where the tokenizer came from, and a hash of its files. */
  async tokenizerSource(): Promise<{ name: string; fingerprint: string } | null> {
    const { local } = await this.#connect();
    return local && { name: local.name, fingerprint: await local.fingerprint() };
  }

  /** Aborts the calls in flight and drops the connections. */
  async close(): Promise<void> {
    this.#closing.abort(new CoppiceError('CLOSED', 'the policy has been closed'));
    for (const call of this.#calls) call.abort();
    await this.#endpoints?.close();
  }

  async #connect(): Promise<Connected> {
    const { signal } = this.#closing;
    signal.throwIfAborted();
    this.#connecting ??= (async () => {
      const { Endpoints } = await import('./endpoints.js');
      this.#endpoints ??= new Endpoints(this.#settings, signal);
      const endpoints = this.#endpoints;
      const model = await endpoints.connect();
      const server = new ServerTokenizer(endpoints, signal);
      const local = await findTokenizer(model, server, this.#settings);
      const encoder = local?.tokenizer ?? server;
      const vocabSize = local?.vocabSize ?? model.vocabSize ?? INT32_MAX;
      return { endpoints, model, local, encoder, prompts: new Prompts(() => encoder, vocabSize) };
    })().catch((error) => {
      this.#connecting = undefined;
      signal.throwIfAborted();
      throw error;
    });
    return this.#connecting;
  }

  #sample(
    endpoints: Endpoints,
    prompt: Int32Array,
    params: SampleParams,
    signal: AbortSignal,
  ): Promise<Sample> {
    return endpoints.run(params.seed, signal, async (server, { root }) => {
      const sample = await server.sample(prompt, params, signal);
      if (sample.finishReason !== 'abort' || !this.#settings.retryAborted) return sample;
      throw new Transient(`${root} aborted a sample`, 'neither');
    });
  }

  /** The signal of `work` also aborts when the call is over, so that a failed sample takes its siblings along. */
  async #call<T>(
    given: AbortSignal | undefined,
    work: (signal: AbortSignal, unlessAborted: <V>(step: Promise<V>) => Promise<V>) => Promise<T>,
  ): Promise<T> {
    this.#closing.signal.throwIfAborted();
    const call = new AbortController();
    setMaxListeners(0, call.signal);
    const aborted = new Promise<never>((_, reject) => {
      call.signal.onabort = () => reject(new CoppiceError('ABORTED', 'the call was aborted'));
    });
    aborted.catch(() => {});
    const abort = () => call.abort();
    if (given?.aborted) abort();
    given?.addEventListener('abort', abort);
    this.#calls.add(call);
    try {
      return await work(call.signal, (step) => Promise.race([aborted, step]));
    } catch (error) {
      abort();
      throw error;
    } finally {
      given?.removeEventListener('abort', abort);
      this.#calls.delete(call);
    }
  }
}

/** A call owns its inputs. `Prompts` reports what is wrong with one that cannot be copied. */
function copyPrompt(prompt: Prompt): Prompt {
  if (!isList(prompt)) return prompt;
  try {
    return typeof prompt[0] === 'object' ? JSON.parse(JSON.stringify(prompt)) : prompt.slice();
  } catch {
    return prompt;
  }
}

async function toCompletion(
  promptTokens: Int32Array,
  { temperature, topK, topP, minP, adaptiveTemperature, stop, minTokens }: SampleParams,
  { stoppedBy, ...sample }: Sample,
  tokenizer: Tokenizer | undefined,
): Promise<Completion> {
  const sampling = { temperature, topK, topP, minP, ...(adaptiveTemperature && { adaptiveTemperature }) };
  if (!stoppedBy || !tokenizer) return { promptTokens, ...sample, sampling };
  const sequence = { tokens: sample.tokens, finish: stoppedBy };
  const text = await decodeSample(sequence, { stop, minTokens }, tokenizer);
  return { promptTokens, ...sample, text, sampling };
}
