// Loads tokenizer.json, and applies the settings of tokenizer_config.json that change ids in transformers.
import { join } from 'node:path';
import type { Tokenizer as Backend } from 'tokenizers';
import * as library from 'tokenizers';
import { messageOf } from '../core/errors.js';
import * as s from '../core/schema.js';
import { ChatTemplate, INLINE_TEMPLATES, type SpecialTokens } from './chat-template.js';
import { FILES, invalidModel, parseJson, readJson, readText } from './files.js';
import { isByteLevel } from './token-bytes.js';

export interface TokenizerParts {
  backend: Backend;
  template: ChatTemplate | null;
  specialTokens: SpecialTokens;
  /** Names the config if it changes the ids of text, other than by adding tokens. */
  overrides: string[];
}

const flag = s.nullish(s.boolean);
const unsupported = s.nullish(s.custom('false', (value) => value === false));
const ADDED_TOKEN = s.shape({
  content: s.string,
  special: flag,
  single_word: flag,
  lstrip: flag,
  rstrip: flag,
  normalized: flag,
});
const CONFIG = s.shape({
  split_special_tokens: unsupported,
  sanitize_control_tokens: unsupported,
  add_prefix_space: flag,
  legacy: flag,
  added_tokens_decoder: s.nullish(s.record(ADDED_TOKEN)),
  chat_template: INLINE_TEMPLATES,
});

type JsonObject = Record<string, unknown>;

const END = '<|endoftext|>';
const SENTENCEPIECE_TOKENS = { unk_token: '<unk>', bos_token: '<s>', eos_token: '</s>' };
/** By tokenizer class. */
const DEFAULT_TOKENS: Record<string, SpecialTokens> = {
  LlamaTokenizer: SENTENCEPIECE_TOKENS,
  CodeLlamaTokenizer: SENTENCEPIECE_TOKENS,
  GPT2Tokenizer: { unk_token: END, bos_token: END, eos_token: END },
  Qwen2Tokenizer: { unk_token: END, eos_token: END, pad_token: END },
};
/** By `model_type`, where no class is named. */
const DEFAULT_CLASSES: Record<string, string> = {
  gpt2: 'GPT2Tokenizer',
  qwen2: 'Qwen2Tokenizer',
  qwen3: 'Qwen2Tokenizer',
};

export async function readTokenizer(folder: string): Promise<TokenizerParts> {
  const read = async (file: string) => (await readJson(join(folder, file), s.object)) ?? {};
  const path = join(folder, FILES.tokenizerConfig);
  const text = (await readText(path)) ?? '{}';
  const [values, config] = [parseJson(path, text, s.object), parseJson(path, text, CONFIG)];
  const backend = loadBackend(join(folder, FILES.tokenizer));
  const isKnown = (token: string) => backend.tokenToId(token) !== null;
  const className = inferClass(values, await read(FILES.config), backend);

  // The separate map counts only for tokenizers saved before added_tokens_decoder existed.
  const declared = { ...values, ...(config.added_tokens_decoder ? {} : await read(FILES.specialTokens)) };
  // `extra_special_tokens` is a list, or an object of further named tokens.
  const listed = Object.entries(declared).flatMap(([name, value]) =>
    /^(additional|extra)_special_tokens$/.test(name) ? value : [],
  );
  const defaults = Object.entries(DEFAULT_TOKENS[className] ?? {}).filter(([, token]) => isKnown(token));
  const extra = listed.filter(s.isObject);
  const named: JsonObject = Object.assign(Object.fromEntries(defaults), declared, ...extra);
  const specialTokens = Object.fromEntries(
    Object.entries(named).flatMap(([name, token]) =>
      name.endsWith('_token') ? tokenText(token).map((each) => [name, each]) : [],
    ),
  );

  const added = Object.values(config.added_tokens_decoder ?? {}); // integer keys come in order
  const contents = added.map(({ content }) => content);
  const special = [...Object.values(specialTokens), ...listed.flatMap(tokenText)];
  const probed = [...contents, ...special].filter((token) => isKnown(token) || !contents.includes(token));
  const before = await probe(backend, probed);
  setPrefixSpace(backend, className, config, path);
  const onlyNamed = special.filter((token) => !contents.includes(token));
  await addTokens(backend, added, onlyNamed);
  const overrides = before === (await probe(backend, probed)) ? [] : [FILES.tokenizerConfig];
  const template = await ChatTemplate.read(folder, config.chat_template, specialTokens);
  return { backend, template, specialTokens, overrides };
}

/** The ids of texts that show how a tokenizer treats spaces, at the start and around each of these tokens. */
async function probe(backend: Backend, tokens: string[]): Promise<string> {
  const texts = ['a', ' a', tokens.map((token) => `a${token}a ${token} `).join('')];
  const encodings = await Promise.all(texts.map((text) => backend.encode(text).catch(() => undefined)));
  return encodings.map((encoding) => encoding?.getIds()).join(';');
}

function tokenText(token: unknown): string[] {
  const text = s.isObject(token) ? token.content : token;
  return typeof text === 'string' ? [text] : [];
}

function loadBackend(path: string): Backend {
  try {
    const backend = library.Tokenizer.fromFile(path); // the vocabulary never enters the JavaScript heap
    // Left over from whoever saved the file. Either would change prompts silently.
    backend.disableTruncation();
    backend.disablePadding();
    return backend;
  } catch (error) {
    throw invalidModel(path, `not a valid tokenizer: ${messageOf(error)}`, error);
  }
}

/** The class that AutoTokenizer takes. Empty where that class does not fit the vocabulary. */
function inferClass(config: JsonObject, model: JsonObject, backend: Backend): string {
  const family = String(model.model_type);
  const named = family === 'qwen2' ? undefined : (config.tokenizer_class ?? model.tokenizer_class);
  const name = String(named ?? DEFAULT_CLASSES[family]).replace(/Fast$/, '');
  return Object.hasOwn(DEFAULT_TOKENS, name) && name.includes('Llama') !== isByteLevel(backend) ? name : '';
}

/** Where a space is put before text. `path` is the config's. */
function setPrefixSpace(
  backend: Backend,
  className: string,
  config: s.Output<typeof CONFIG>,
  path: string,
): void {
  const isSentencePiece = className.includes('Llama');
  const addsSpace = config.add_prefix_space ?? isSentencePiece;
  if (isSentencePiece) {
    // Old files put the space after every special token too, by a normalizer.
    const isLegacy = className === 'LlamaTokenizer' && config.legacy;
    const scheme = addsSpace ? (isLegacy ? 'always' : 'first') : 'never';
    const decoders = [library.replaceDecoder('▁', ' '), library.byteFallbackDecoder(), library.fuseDecoder()];
    if (addsSpace || className === 'CodeLlamaTokenizer') decoders.push(library.stripDecoder(' ', 1, 0));
    backend.setNormalizer(library.sequenceNormalizer([]));
    backend.setPreTokenizer(library.metaspacePreTokenizer('▁', scheme, false));
    backend.setDecoder(library.sequenceDecoder(decoders));
    return;
  }
  const hasSpace = backend.getPreTokenizer()?.preTokenizeString('a')[0]?.[0] === 'Ġa';
  if (className === '' || hasSpace === addsSpace) return;
  // Qwen's class would put a space before every word and sign.
  const problem = `add_prefix_space: expected ${hasSpace}, as in ${FILES.tokenizer}, got ${addsSpace}`;
  if (className === 'Qwen2Tokenizer') throw invalidModel(path, problem);
  backend.setPreTokenizer(library.byteLevelPreTokenizer(addsSpace, true));
}

/** The config may add tokens, and wins on how they match. `special` are those that it only names. */
async function addTokens(backend: Backend, added: s.Output<typeof ADDED_TOKEN>[], special: string[]) {
  const unmarked: string[] = [];
  for (const text of new Set(special)) {
    const id = backend.tokenToId(text);
    if (id === null || (await backend.decode([id], true)) !== '') unmarked.push(text);
  }
  const tokens = added.map(({ content, special, single_word, lstrip, rstrip, normalized }) => {
    const matching = { singleWord: !!single_word, leftStrip: !!lstrip, rightStrip: !!rstrip };
    return new library.AddedToken(content, !!special, { ...matching, normalized: normalized ?? !special });
  });
  backend.addAddedTokens(tokens);
  backend.addSpecialTokens(unmarked);
}
