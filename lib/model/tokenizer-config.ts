// Loads tokenizer.json, and applies the settings of tokenizer_config.json that change ids in transformers.
import { join } from 'node:path';
import type { Tokenizer as Backend } from 'tokenizers';
import { messageOf } from '../core/errors.js';
import { isRow } from '../text/record.js';
import type { SpecialTokens } from './chat-template.js';
import { Fields } from './fields.js';
import { FILES, invalidModel } from './files.js';
import { isByteLevel } from './token-bytes.js';

type Library = typeof import('tokenizers');

export interface ConfiguredTokenizer {
  backend: Backend;
  config: Fields;
  specialTokens: SpecialTokens;
  /** Names the config if it changes the ids of text, other than by adding tokens. */
  overrides: string[];
}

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

export async function configureTokenizer(folder: string): Promise<ConfiguredTokenizer> {
  const read = async (file: string) => (await Fields.read(join(folder, file))) ?? new Fields({}, '');
  const [library, config] = [await import('tokenizers'), await read(FILES.tokenizerConfig)];
  for (const field of ['split_special_tokens', 'sanitize_control_tokens']) config.allowOnly(field, [false]);

  const backend = loadBackend(library, join(folder, FILES.tokenizer));
  const className = classOf(config, await read(FILES.config), backend);
  // The separate map counts only for tokenizers saved before added_tokens_decoder existed.
  const map = config.has('added_tokens_decoder') ? {} : (await read(FILES.specialTokens)).values;
  const declared = Object.entries({ ...config.values, ...map });
  const listed = declared.flatMap(([name, value]) =>
    /^(additional|extra)_special_tokens$/.test(name) ? value : [],
  );
  // `extra_special_tokens` is a list, or an object of further named tokens.
  const named = [...declared, ...listed.flatMap((value) => (isRow(value) ? Object.entries(value) : []))];
  const defaults = Object.entries(DEFAULT_TOKENS[className] ?? {}).filter(
    ([, text]) => backend.tokenToId(text) !== null,
  );
  const specialTokens = Object.fromEntries(
    Object.entries(Object.fromEntries([...defaults, ...named])).flatMap(([name, token]) =>
      name.endsWith('_token') ? textOf(token).map((text) => [name, text]) : [],
    ),
  );

  const decoder = config.object('added_tokens_decoder');
  const added = Object.keys(decoder.values).map((id) => decoder.object(id)); // integer keys come in order
  const special = [...Object.values(specialTokens), ...listed.flatMap(textOf)];
  const contents = added.map((token) => token.string('content'));
  const isKnown = (text: string) => backend.tokenToId(text) !== null;
  const probe = probeOf(
    [...contents, ...special].filter((text) => isKnown(text) || !contents.includes(text)),
  );

  const before = await probe(backend);
  setPrefixSpace(library, backend, className, config);
  await addTokens(library, backend, added, special);
  const overrides = before === (await probe(backend)) ? [] : [FILES.tokenizerConfig];
  return { backend, config, specialTokens, overrides };
}

/** The ids of texts that show how a tokenizer treats spaces, at the start and around each of these tokens. */
function probeOf(tokens: string[]): (backend: Backend) => Promise<string> {
  const texts = ['a', ' a', tokens.map((token) => `a${token}a ${token} `).join('')];
  return async (backend) => {
    const encodings = await Promise.all(texts.map((text) => backend.encode(text).catch(() => undefined)));
    return encodings.map((encoding) => encoding?.getIds()).join(';');
  };
}

function textOf(token: unknown): string[] {
  const text = isRow(token) ? token.content : token;
  return typeof text === 'string' ? [text] : [];
}

function loadBackend(library: Library, path: string): Backend {
  let backend: Backend;
  try {
    backend = library.Tokenizer.fromFile(path); // the vocabulary never enters the JavaScript heap
  } catch (error) {
    throw invalidModel(path, `not a valid tokenizer: ${messageOf(error)}`, error);
  }
  // Left over from whoever saved the file. Either would change prompts silently.
  backend.disableTruncation();
  backend.disablePadding();
  return backend;
}

/** The class that AutoTokenizer takes. Empty where that class does not fit the vocabulary. */
function classOf(config: Fields, model: Fields, backend: Backend): string {
  const family = String(model.get('model_type'));
  const named =
    family === 'qwen2' ? undefined : (config.get('tokenizer_class') ?? model.get('tokenizer_class'));
  const name = String(named ?? DEFAULT_CLASSES[family]).replace(/Fast$/, '');
  return Object.hasOwn(DEFAULT_TOKENS, name) && name.includes('Llama') !== isByteLevel(backend) ? name : '';
}

/** Where a space is put before text. */
function setPrefixSpace(library: Library, backend: Backend, className: string, config: Fields): void {
  const isSentencePiece = className.includes('Llama');
  const addsSpace = config.has('add_prefix_space') ? config.flag('add_prefix_space') : isSentencePiece;
  if (isSentencePiece) {
    // Old files put the space after every special token too, by a normalizer.
    const isLegacy = className === 'LlamaTokenizer' && config.flag('legacy');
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
  if (className === 'Qwen2Tokenizer')
    throw config.refuse('add_prefix_space', `${hasSpace}, as in ${FILES.tokenizer}`);
  backend.setPreTokenizer(library.byteLevelPreTokenizer(addsSpace, true));
}

/** The config may add tokens, and wins on how they match. */
async function addTokens(
  library: Library,
  backend: Backend,
  tokens: Fields[],
  special: string[],
): Promise<void> {
  const contents = new Set(tokens.map((token) => token.string('content')));
  const others: string[] = [];
  for (const text of new Set(special)) {
    const id = backend.tokenToId(text);
    if (!contents.has(text) && (id === null || (await backend.decode([id], true)) !== '')) others.push(text);
  }
  backend.addAddedTokens(
    tokens.map(
      (token) =>
        new library.AddedToken(token.string('content'), token.flag('special'), {
          singleWord: token.flag('single_word'),
          leftStrip: token.flag('lstrip'),
          rightStrip: token.flag('rstrip'),
          normalized: token.has('normalized') ? token.flag('normalized') : !token.flag('special'),
        }),
    ),
  );
  backend.addSpecialTokens(others);
}
