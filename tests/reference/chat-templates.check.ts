// Chat templates against transformers: each that TRL ships, and small ones for the corners of Jinja.
import { writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { fileURLToPath } from 'node:url';
import { expect, type TestContext, test } from 'vitest';
import { CoppiceError } from '../../lib/core/errors.js';
import { loadTokenizer } from '../../lib/model/tokenizer.js';
import { copyOf } from '../model/support.js';
import { CHATS, type Chat, SNIPPET_CHAT, SNIPPETS } from './chats.js';
import { requirePython, runPython } from './python.js';

const SCRIPT = fileURLToPath(new URL('chat_templates.py', import.meta.url));
const NOW = '2024-07-05T23:04:09';

/** Null where the template fails. */
type Rendered = { name: string; source: string; texts: (string | null)[] };

async function expectSameTexts(context: TestContext, chats: Chat[], templates?: object): Promise<Rendered[]> {
  const specialTokens = { bos_token: '<|begin|>', eos_token: '<|turn|>' }; // the fixture's
  const job = { chats, templates, specialTokens, now: NOW };
  const expected = await runPython<Rendered[]>(requirePython(context), [SCRIPT], job);
  const folder = copyOf('llama');
  for (const { name, source, texts } of expected) {
    writeFileSync(join(folder, 'chat_template.jinja'), source);
    const tokenizer = (await loadTokenizer(folder, Infinity))?.at(new Date(`${NOW}Z`));
    if (!tokenizer) throw new Error('the fixture has no tokenizer');
    const actual = chats.map(({ messages, ...options }) =>
      tokenizer.render(messages, options).catch((error) => {
        if (error instanceof CoppiceError) return null;
        throw error;
      }),
    );
    expect.soft(await Promise.all(actual), name).toEqual(texts);
  }
  return expected;
}

test("each of TRL's templates gives transformers' text, or fails where it does", async (context) => {
  const expected = await expectSameTexts(context, CHATS);
  const texts = expected.flatMap((template) => template.texts);
  const rendered = texts.filter((text) => text !== null).length;
  console.log(`${expected.length} templates: ${rendered} of ${texts.length} chats render`);
  expect(expected.length).toBeGreaterThan(100);
  expect(rendered / texts.length).toBeGreaterThan(0.9);
});

test('so does each small template', async (context) => {
  const { rendering, failing } = SNIPPETS;
  const templates = Object.fromEntries([...rendering, ...failing].map((source) => [source, source]));
  const expected = await expectSameTexts(context, [SNIPPET_CHAT], templates);
  expect(expected.filter(({ texts }) => texts[0] === null).map(({ name }) => name)).toEqual(failing);
});
