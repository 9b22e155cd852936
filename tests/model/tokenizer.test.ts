import { mkdirSync, rmSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import fc from 'fast-check';
import { describe, expect, test } from 'vitest';
import { loadTokenizer, type Tokenizer } from '../../lib/model/tokenizer.js';
import {
  copyOf,
  expectRefusal,
  FAMILIES,
  fixture,
  patchJson,
  readJson,
  withLlama2Tokenizer,
} from './support.js';

const HELLO = [{ role: 'user', content: 'hello' }];

const vocabSizeOf = (folder: string): number => readJson(folder, 'config.json').vocab_size;

async function ownTokenizer(folder: string): Promise<Tokenizer> {
  const tokenizer = await loadTokenizer(folder, vocabSizeOf(folder));
  if (!tokenizer) throw new Error(`no tokenizer in ${folder}`);
  return tokenizer;
}

function speller(tokenizer: Tokenizer): (ids: number[]) => string {
  const { bytes, offsets } = tokenizer.tokenBytes();
  return (ids) => Buffer.concat(ids.map((id) => bytes.subarray(offsets[id], offsets[id + 1]))).toString();
}

describe.each(FAMILIES)('%s', (family) => {
  const { encodings, chats } = readJson(fixture(family), 'expected.json');

  test('encodes and decodes as transformers does', async () => {
    const tokenizer = await ownTokenizer(fixture(family));
    expect(encodings).not.toHaveLength(0);
    for (const { text, ids, bareIds, decoded, decodedBare } of encodings) {
      expect(await tokenizer.encode(text)).toEqual(ids);
      expect(await tokenizer.encode(text, { addSpecialTokens: false })).toEqual(bareIds);
      expect(await tokenizer.decode(Int32Array.from(ids))).toBe(decoded);
      expect(await tokenizer.decode(ids, { skipSpecialTokens: true })).toBe(decodedBare);
    }
  });

  test('renders chats as transformers does', async () => {
    const tokenizer = await ownTokenizer(fixture(family));
    expect(tokenizer.hasChatTemplate).toBe(chats.length > 0);
    for (const { messages, ids, ...options } of chats) {
      const actual = await tokenizer.chat(messages, options);
      expect(await tokenizer.decode(actual)).toBe(await tokenizer.decode(ids));
      expect(actual).toEqual(ids);
    }
  });

  test('has token bytes that join into the decoded text', async () => {
    const tokenizer = await ownTokenizer(fixture(family));
    const spell = speller(tokenizer);
    const everyId = Array.from({ length: vocabSizeOf(fixture(family)) }, (_, id) => id);
    expect(tokenizer.tokenBytes().offsets).toHaveLength(everyId.length + 1);
    const agrees = async (ids: number[]) => spell(ids) === (await tokenizer.decode(ids));
    // SentencePiece decodes a whole run of byte tokens as U+FFFD if any of it is not UTF-8.
    const ids = everyId.filter((id) => family !== 'gemma3_text' || spell([id]) !== '\ufffd');
    await fc.assert(fc.asyncProperty(fc.shuffledSubarray(ids), agrees), {
      seed: 1,
      examples: [[ids]],
    });
  });
});

describe('text', () => {
  test('ids in the padded vocabulary are empty, and ids beyond it are errors', async () => {
    const tokenizer = await ownTokenizer(fixture('qwen3'));
    expect(await tokenizer.decode([295, 292, 310])).toBe('<|im_end|>');
    await expectRefusal(tokenizer.decode([0, 311]), 'INVALID_ARGUMENT', 'ids[1]');
  });

  test('saved truncation and padding are off', async () => {
    const folder = copyOf('gpt2');
    patchJson(join(folder, 'tokenizer.json'), {
      truncation: { max_length: 2, strategy: 'LongestFirst', direction: 'Right', stride: 0 },
      padding: {
        strategy: { Fixed: 64 },
        direction: 'Right',
        pad_id: 300,
        pad_type_id: 0,
        pad_token: '<|endoftext|>',
      },
    });
    const { text, ids } = readJson(folder, 'expected.json').encodings[1];
    expect(await (await ownTokenizer(folder)).encode(text)).toEqual(ids);
  });

  test('tokens that only tokenizer_config.json declares are added', async () => {
    const folder = copyOf('qwen3');
    patchJson(join(folder, 'tokenizer_config.json'), {
      added_tokens_decoder: { 292: { content: '<|im_end|>', special: true }, 295: { content: '<a 木>' } },
    });
    const tokenizer = await ownTokenizer(folder);
    expect(await tokenizer.encode('<a 木><|im_end|>')).toEqual([295, 292]);
    expect(speller(tokenizer)([295])).toBe('<a 木>');
  });

  test('SentencePiece tokens keep their space, and fallback tokens are single bytes', async () => {
    const folder = copyOf('gpt2');
    const pieces = ['▁the', '▁', 're', '<0xE6>', '<0x9C>', '<0xA8>', '<0x0A>', 'Ġ'];
    const vocab = Object.fromEntries(pieces.map((piece, id) => [piece, id]));
    const decoders = [
      { type: 'Replace', pattern: { String: '▁' }, content: ' ' },
      { type: 'ByteFallback' },
      { type: 'Fuse' },
      { type: 'Strip', content: ' ', start: 1, stop: 0 },
    ];
    patchJson(join(folder, 'tokenizer.json'), {
      added_tokens: [],
      model: { type: 'BPE', vocab, merges: [], byte_fallback: true },
      decoder: { type: 'Sequence', decoders },
    });
    expect(speller(await ownTokenizer(folder))([0, 2, 1, 3, 4, 5, 6, 7])).toBe(' there 木\nĠ');
  });

  test.each([
    [false, ['<s>', 't', 'he', '</s>', '▁the']],
    [true, ['<s>', '▁the', '</s>', '▁the']],
  ])("Llama 2's space after a special token follows legacy: %s", async (legacy, pieces) => {
    const folder = withLlama2Tokenizer(copyOf('llama'), { legacy });
    const { vocab } = readJson(folder, 'tokenizer.json').model;
    const ids = await (await ownTokenizer(folder)).encode('<s>the</s> the', { addSpecialTokens: false });
    expect(ids).toEqual(pieces.map((piece) => vocab[piece]));
  });

  test.each(['split_special_tokens', 'sanitize_control_tokens', 'add_prefix_space'])(
    '%s is refused for Qwen',
    async (field) => {
      const folder = copyOf('qwen2');
      patchJson(join(folder, 'tokenizer_config.json'), { [field]: true });
      await expectRefusal(ownTokenizer(folder), 'INVALID_MODEL', `tokenizer_config.json: ${field}`);
    },
  );

  test('a folder may have no tokenizer, but not a broken one', async () => {
    const folder = copyOf('gpt2');
    writeFileSync(join(folder, 'tokenizer.json'), '{"model":');
    await expectRefusal(loadTokenizer(folder, 301), 'INVALID_MODEL', 'tokenizer.json');
    rmSync(join(folder, 'tokenizer.json'));
    expect(await loadTokenizer(folder, 301)).toBeNull();
  });
});

describe('chat', () => {
  async function withTemplate(template: string, files: Record<string, string> = {}) {
    const folder = copyOf('llama');
    mkdirSync(join(folder, 'additional_chat_templates'));
    for (const [file, text] of Object.entries({ 'chat_template.jinja': template, ...files })) {
      writeFileSync(join(folder, file), text);
    }
    const tokenizer = await ownTokenizer(folder);
    return async (...args: Parameters<Tokenizer['chat']>) => tokenizer.decode(await tokenizer.chat(...args));
  }

  test('has one BOS although the template and the tokenizer each add it', async () => {
    const tokenizer = await ownTokenizer(fixture('llama'));
    expect((await tokenizer.encode('hello'))[0]).toBe(295);
    expect((await tokenizer.chat(HELLO)).lastIndexOf(295)).toBe(0);
  });

  test('template files win over tokenizer_config.json, with tool_use for tools', async () => {
    const render = await withTemplate('plain\r\n', { 'additional_chat_templates/tool_use.jinja': 'tools' });
    expect(await render(HELLO)).toBe('plain');
    expect(await render(HELLO, { tools: [{}] })).toBe('tools');
  });

  test('special tokens may be objects in special_tokens_map.json', async () => {
    const map = JSON.stringify({ eos_token: { content: '<|end|>' } });
    const render = await withTemplate('{{ bos_token + eos_token }}', { 'special_tokens_map.json': map });
    expect(await render(HELLO)).toBe('<|begin|><|end|>');
  });

  test('tojson writes what Python does, wherever it is used', async () => {
    const render = await withTemplate("{% set box = {'text': data | tojson} %}{{ box.text }}");
    const data = { small: [-1.5e-7, 0.00002, 0.0001, 0], text: '"0.00002" <é>', absent: undefined };
    expect(await render(HELLO, { templateArgs: { data } })).toBe(
      String.raw`{"small": [-1.5e-07, 2e-05, 0.0001, 0], "text": "\"0.00002\" <é>"}`,
    );
  });

  test('a template that does not parse is an error of the model', async () => {
    const render = await withTemplate('{% for %}');
    await expectRefusal(render(HELLO), 'INVALID_MODEL', 'cannot parse the chat template');
  });

  test('a model without a template says so', async () => {
    await expectRefusal(
      (await ownTokenizer(fixture('gpt2'))).chat(HELLO),
      'INVALID_ARGUMENT',
      'no chat template',
    );
  });
});

test.each<[string, (tokenizer: Tokenizer) => Promise<unknown>]>([
  ['text: expected a string', (tokenizer) => tokenizer.encode(5 as never)],
  [
    "unknown option 'add_special_tokens'",
    (tokenizer) => tokenizer.encode('', { add_special_tokens: false } as never),
  ],
  ['ids[0]', (tokenizer) => tokenizer.decode([Number.NaN])],
  ['messages: expected a non-empty array', (tokenizer) => tokenizer.chat([])],
  [
    'messages[1]: expected a message with a role',
    (tokenizer) => tokenizer.chat([...HELLO, { content: 'hello' } as never]),
  ],
  ['tools[0]: expected', (tokenizer) => tokenizer.chat(HELLO, { tools: ['add'] as never })],
  ['expected JSON data', (tokenizer) => tokenizer.chat([{ role: 'user', content: '', id: 1n }])],
  ['Unknown role: narrator', (tokenizer) => tokenizer.chat([{ role: 'narrator', content: '' }])],
])('refuses with "%s"', async (message, call) => {
  await expectRefusal(call(await ownTokenizer(fixture('llama'))), 'INVALID_ARGUMENT', message);
});
