// The page in Chromium, opened from a file as a user opens it.
import { readFileSync } from 'node:fs';
import { dirname, join } from 'node:path';
import { expect, test } from 'vitest';
import type { RunRow } from '../../lib/data/run/columns.js';
import { loadTokenizer } from '../../lib/model/tokenizer.js';
import { renderPage } from '../../lib/report/render/page.js';
import type { RunReportOptions } from '../../lib/report/run/options.js';
import { packSamples } from '../../lib/report/run/samples.js';
import { runDocument } from '../../lib/report/run/sections.js';
import { model } from '../cli/coppice.js';
import { scratchFile } from '../data/scratch.js';
import { MARKUP, texts, useChromium, visit } from './browser.js';
import { plainRow, reportOn, writeRun } from './support.js';

const MODEL = { model: { name: model('llama'), fingerprint: 'm', revision: null } };

useChromium();

async function open(folders: string[], options: Partial<RunReportOptions> = {}) {
  const report = await reportOn(folders, options);
  const page = await renderPage(runDocument(report, await packSamples(report, options.tokenizer)));
  return visit(scratchFile('page.html', page));
}

/** The pieces are the policy's and the environment's by turns. */
async function tokenRow(taskId: string, sample: number, pieces: string[], changes: Partial<RunRow> = {}) {
  const tokenizer = await loadTokenizer(model('llama'), 2 ** 20);
  const encoded = await Promise.all(
    pieces.map((piece) => tokenizer?.encode(piece, { addSpecialTokens: false }) ?? []),
  );
  const ids = encoded.flat();
  const turn = { start: 0, end: encoded[0].length, reply_end: encoded[0].length + encoded[1]?.length };
  return plainRow(taskId, sample, {
    ...{ prompt_ids: encoded[0], completion_ids: ids, text: pieces.at(-1) },
    loss_mask: encoded.flatMap((piece, i) => piece.map(() => 1 - (i % 2))),
    entropy: ids.map((_, at) => at / 4),
    logprobs: ids.map(() => -0.5),
    turns:
      pieces.length > 1
        ? [{ ...turn, text: pieces[0], messages: [{ role: 'tool', content: pieces[1] }] }]
        : null,
    ...changes,
  });
}

test.each([
  ['tokens', MODEL],
  ['plain text', { model: { name: MARKUP, fingerprint: MARKUP } }],
])('markup stays text everywhere, as %s', async (_, sources) => {
  const cells = { question: MARKUP, answer: MARKUP, [MARKUP]: MARKUP, reward_parts: { [MARKUP]: 1, b: 0 } };
  const rows = [
    await tokenRow(MARKUP, 0, [MARKUP], { ...cells, reward: 1, finish_reason: MARKUP }),
    await tokenRow(MARKUP, 1, [MARKUP, MARKUP, MARKUP], { ...cells, parent: 0, fork_at: 2 }),
    plainRow(MARKUP, 2, { ...cells, reward: null, error: MARKUP }),
  ];
  const name = '<img src=x onerror=alert(3)>';
  const runs = [1, 2].map((n) => writeRun(rows, { sources, settings: { [MARKUP]: MARKUP + n } }, name + n));
  const page = await open(await Promise.all(runs), { by: MARKUP, vote: 'text' });

  expect(await page.locator('img, #injected, main script, main style').count()).toBe(0);
  expect(await page.title()).toBe(`${name}1 and ${name}2: Coppice report`);
  for (const selector of [
    '.sample > .text',
    '.reply',
    '.prompt',
    '.sample .failure',
    '.task',
    '#errors td',
    '.differs',
    '.wide h3',
  ])
    expect(await page.locator(selector).first().textContent(), selector).toContain(MARKUP);
  expect(await page.locator('.view > div').count()).toBe(2);
  expect(await page.locator('.branch').count()).toBe(6);
});

test("the page's policy refuses a style or a script that is not its own", async () => {
  const page = await open([await writeRun([plainRow('a', 0)])]);
  await expect(page.addScriptTag({ content: 'document.title = "ran"' })).rejects.toThrow();
  await expect(page.addStyleTag({ content: 'main { display: none }' })).rejects.toThrow();
  expect([await page.title(), await page.isVisible('main')]).toEqual(['run: Coppice report', true]);
  expect(page.events.splice(0).join()).toContain('Content Security Policy');
});

test('tokens are whole characters, shaded by their numbers, and replies are not', async () => {
  const row = await tokenRow('a', 0, ['a🌳é', 'ok', 'z'], { advantage: -1 });
  const page = await open([await writeRun([row], { sources: MODEL })]);
  expect((await texts(page, '.sample > .text .token')).join('|')).toBe('a|🌳|é|z');
  expect((await texts(page, '.reply .given')).join('')).toBe('ok');

  const colours = (selector: string) =>
    page.locator(selector).evaluateAll((all) => all.map((each) => getComputedStyle(each).backgroundColor));
  const opacities = (await colours('.token:not(.given)')).map((colour) =>
    Number(/[/,] ([\d.]+)\)/.exec(colour)?.[1] ?? 1),
  );
  const limit = Number(((row.completion_ids.length - 1) / 4).toPrecision(2));
  expect(opacities).toEqual([0, 1, 1.5, limit].map((entropy) => expect.closeTo(entropy / limit, 1)));
  expect(new Set(await colours('.given'))).toEqual(new Set(['rgba(0, 0, 0, 0)']));

  await page.hover('.token >> nth=1');
  expect(await page.textContent('output')).toMatch(
    /^"🌳" {2}token 1, .*entropy 0.25, logprob -0.5 \(60.7%\).*token 4, /,
  );
  await page.keyboard.press('s');
  expect(await page.textContent('.scale')).toBe('≤ -1≥ +1');
  expect(new Set(await colours('.token:not(.given)')).size).toBe(1);
  await page.focus('.sample');
  await page.keyboard.press('ArrowRight');
  expect(await page.textContent('output')).toMatch(/^"a" {2}token 0, /);
});

test('the pointer and the arrow keys pick a task, a branch and a token', async () => {
  const rows = ['a', 'b', 'c'].flatMap((id) => [
    tokenRow(id, 0, ['x y z']),
    tokenRow(id, 1, ['x y w'], { parent: 0, fork_at: 2 }),
  ]);
  const page = await open([await writeRun(await Promise.all(rows), { sources: MODEL })]);
  expect(await page.evaluate(() => scrollY)).toBe(0);
  await page.click('.task >> nth=2');
  await page.keyboard.press('ArrowUp');
  expect(await page.textContent('.view h3')).toBe('Task b');
  for (const key of ['/', 'Enter', 'ArrowDown', 'ArrowRight']) await page.keyboard.press(key);
  expect(await page.textContent('.view h3')).toBe('Task c');
  expect(await page.textContent('output')).toContain('token 0, ');

  await page.click('.branch >> nth=1');
  expect(await page.textContent('.sample:focus b')).toBe('#1');
  for (const key of ['ArrowRight', 'ArrowRight', 'ArrowRight', 'ArrowLeft']) await page.keyboard.press(key);
  expect(await page.textContent('output')).toContain('token 1, ');
});

test("another model's tokenizer gives plain text and a note, and --tokenizer overrides it", async () => {
  const other = JSON.parse(readFileSync(join(model('llama'), 'tokenizer.json'), 'utf8'));
  const { vocab } = other.model;
  for (const [token, id] of Object.entries<number>(vocab)) if (id < 256) vocab[token] = 255 - id;
  const sources = {
    model: { name: dirname(scratchFile('tokenizer.json', JSON.stringify(other))), fingerprint: 'o' },
  };
  const folder = await writeRun([await tokenRow('a', 0, ['What is the answer to that question'])], {
    sources,
  });
  const plain = await open([folder]);
  expect([await texts(plain, '.token'), await texts(plain, '.sample .text')]).toEqual([
    [],
    ['What is the answer to that question'],
  ]);
  expect(await plain.textContent('#samples .note')).toContain("does not give the run's texts");
  const shaded = await open([folder], { tokenizer: model('llama') });
  expect((await texts(shaded, '.token')).join('')).toBe('What is the answer to that question');
});

test('tasks can be searched, filtered, sorted and stepped through, on a narrow and dark screen too', async () => {
  const rewards = { 2: [1, 1], 10: [0, 0], 1: [1, 0] };
  const rows = Object.entries(rewards).flatMap(([id, each]) =>
    each.map((reward, i) => plainRow(id, i, { reward, text: `Text ${id}.${i} ${'w'.repeat(300)}` })),
  );
  const page = await open([await writeRun(rows)]);
  expect(await texts(page, '.tile b')).toEqual(['0.500', '50.0%', '66.7%', '33.3%']);
  expect(await texts(page, '.chart >> nth=0 >> title')).toEqual(['0: 3 (50%)', '1: 3 (50%)']);
  expect(await texts(page, '.task-id')).toEqual(['1', '2', '10']);
  for (const key of 'jjjk') await page.keyboard.press(key);
  expect(await page.textContent('.view h3')).toBe('Task 2');

  await page.selectOption('[name=order]', 'lowest reward');
  expect(await texts(page, '.task-id')).toEqual(['10', '1', '2']);
  await page.selectOption('[name=filter]', 'groups without signal');
  expect(await texts(page, '.task-id')).toEqual(['10', '2']);
  await page.keyboard.press('/');
  await page.keyboard.type('text 2.1');
  expect([await texts(page, '.task-id'), await page.locator('.sample').count()]).toEqual([['2'], 1]);

  const background = () => page.evaluate(() => getComputedStyle(document.body).backgroundColor);
  const light = await background();
  await page.emulateMedia({ colorScheme: 'dark' });
  await page.setViewportSize({ width: 340, height: 700 });
  expect(await background()).not.toBe(light);
  expect(await page.evaluate(() => document.documentElement.scrollWidth)).toBeLessThanOrEqual(340);
});
