// The served model's tokenizer: its files if they can be had, and else the server's /tokenize.
import { stat } from 'node:fs/promises';
import { join, resolve } from 'node:path';
import { CoppiceError, invalid, messageOf } from '../core/errors.js';
import { ifPresent } from '../core/files.js';
import type { Message, TokenIds } from '../core/policy.js';
import * as s from '../core/schema.js';
import { FILES, readJson } from '../model/files.js';
import { fingerprint } from '../model/fingerprint.js';
import { fetchSnapshot, isHubId } from '../model/hub/snapshot.js';
import { loadTokenizer, type Tokenizer } from '../model/tokenizer.js';
import { normalizeMessages, withArgumentsAsText } from '../text/messages.js';
import type { Endpoints } from './endpoints.js';
import { isRefusal } from './http.js';
import type { ServedModel } from './model-card.js';
import type { Settings } from './options.js';

const SAMPLE_TEXT = 'The 12345 quick brown foxes,\n  naïve or not, jumped: def f(x): return x**2';
const vocabularyConfig = s.shape({ vocab_size: s.nullish(s.integer(1, s.INT32_MAX)) });

export interface LocalTokenizer {
  tokenizer: Tokenizer;
  vocabSize: number;
  name: string;
  fingerprint(): Promise<string>;
}

export class ServerTokenizer {
  /** Until a conversation is refused. */
  readonly hasChatTemplate = true;
  // The server refuses what is too long.
  readonly encodeInput = this.encode;
  readonly chatInput = this.chat;

  constructor(
    private readonly endpoints: Endpoints,
    private readonly closing: AbortSignal,
  ) {}

  encode(text: string, { addSpecialTokens = true } = {}): Promise<number[]> {
    return this.#tokenize({ prompt: text, add_special_tokens: addSpecialTokens });
  }

  async chat(given: readonly Message[]): Promise<number[]> {
    const messages = normalizeMessages(given, 'messages').map(withArgumentsAsText).map(withWrappedCalls);
    return this.#tokenize({ messages, add_generation_prompt: true, add_special_tokens: false });
  }

  /** SGLang calls the reply's field `text`, and skips special tokens by default. */
  decode(ids: TokenIds): Promise<string> {
    return this.endpoints.run(undefined, this.closing, async ({ model }, http) => {
      const body = { model: model.id, tokens: Array.from(ids), skip_special_tokens: false };
      const reply = await http.post('/detokenize', body, this.closing);
      return reply.at(model.server === 'sglang' ? 'text' : 'prompt').read(s.string);
    });
  }

  #tokenize(fields: object): Promise<number[]> {
    return this.endpoints.run(undefined, this.closing, async ({ model }, http) => {
      const reply = await http.post('/tokenize', { model: model.id, ...fields }, this.closing);
      return [...reply.at('tokens').ids()];
    });
  }
}

/** In OpenAI's form, which is all that vLLM takes. */
function withWrappedCalls(message: Message): Message {
  const calls = (message.tool_calls as Record<string, unknown>[] | undefined)?.map((call, i) => {
    const { name, arguments: text } = (call.function ?? call) as Record<string, unknown>;
    return { id: call.id ?? `call_${i}`, type: 'function', function: { name, arguments: text } };
  });
  return calls ? { ...message, tool_calls: calls } : message;
}

/** One that the user named must load. One that only the server names is a guess, and gives null if it fails. */
export async function findTokenizer(
  model: ServedModel,
  server: ServerTokenizer,
  settings: Settings,
): Promise<LocalTokenizer | null> {
  if (settings.tokenizer === false) return null;
  const load = async (name: string) => verified(await open(name, model, settings), server);
  if (settings.tokenizer) return load(settings.tokenizer);

  const isAliasOfHubId = model.id !== model.root && model.adapter === null && model.id.includes('/');
  const problems: string[] = [];
  for (const name of isAliasOfHubId ? [model.root, model.id] : [model.root]) {
    try {
      return await load(name);
    } catch (error) {
      if (!isRefusal(error)) throw error;
      problems.push(messageOf(error));
    }
  }
  settings.warn(
    `the server will tokenize, since ${problems.join(', and ')}. For turns, forks and template arguments, ` +
      'name a hub id or a folder with `tokenizer`',
  );
  return null;
}

async function open(name: string, model: ServedModel, settings: Settings): Promise<LocalTokenizer> {
  const folder = await locate(name, settings);
  const config = await readJson(join(folder, FILES.config), vocabularyConfig);
  const vocabSize = model.vocabSize ?? config?.vocab_size ?? s.INT32_MAX;
  const tokenizer = await loadTokenizer(folder, vocabSize, model.contextLength);
  if (!tokenizer) throw new CoppiceError('INVALID_MODEL', `${name} has no ${FILES.tokenizer}`);
  return { tokenizer, vocabSize, name, fingerprint: () => fingerprint(folder, [], [], tokenizer.overrides) };
}

async function locate(name: string, { revision, onProgress }: Settings): Promise<string> {
  if ((await ifPresent(name, stat))?.isDirectory()) {
    if (revision !== undefined) throw invalid('revision', `none, since ${name} is a folder`, revision);
    return resolve(name);
  }
  if (isHubId(name)) return (await fetchSnapshot(name, revision ?? 'main', onProgress, 'tokenizer')).folder;
  throw new CoppiceError('MODEL_NOT_FOUND', `'${name}' is neither a folder here nor a hub id`);
}

/** Another model's ids would be taken without complaint, and give nonsense. A server may lack the route. */
async function verified(local: LocalTokenizer, server: ServerTokenizer): Promise<LocalTokenizer> {
  const options = { addSpecialTokens: false };
  const theirs = await server.encode(SAMPLE_TEXT, options).catch((error) => {
    if (!isRefusal(error)) throw error;
  });
  if (!theirs || String(theirs) === String(await local.tokenizer.encode(SAMPLE_TEXT, options))) return local;
  throw new CoppiceError('INVALID_MODEL', `the tokenizer of ${local.name} gives other ids than the server's`);
}
