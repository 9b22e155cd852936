// A report as one self-contained page. Its policy lets the browser run its own style and script, and load nothing.
import { createHash } from 'node:crypto';
import { readFile } from 'node:fs/promises';
import { packagePath } from '../../core/package.js';
import { type Content, html, Markup } from '../../text/html.js';
import { type Entry, type Row, tableHtml, toCell } from '../../text/table.js';
import { type Block, LETTERS, type Optional, type ReportDocument, type Section } from '../document.js';
import { renderChart } from './chart.js';

export async function renderPage(document: ReportDocument): Promise<string> {
  const { title, subjects, samples } = document;
  const sheets = ['lib/report/render/page.css', ...(samples ? ['lib/report/browser/browser.css'] : [])];
  const style = await inline(sheets);
  const code = samples ? await inline(['dist/report/browser/main.js']) : undefined;
  const data = code && new Markup(JSON.stringify(samples).replaceAll('<', '\\u003c'));
  const policy = [
    "default-src 'none'",
    `style-src ${hashSource(style)}`,
    `script-src ${code ? hashSource(code) : "'none'"}`,
    'img-src data:',
    "base-uri 'none'",
    "form-action 'none'",
    "require-trusted-types-for 'script'",
  ];
  return html`<!doctype html>
<html lang="en">
<head>
<meta charset="utf-8">
<meta http-equiv="Content-Security-Policy" content="${policy.join('; ')}">
<meta name="viewport" content="width=device-width, initial-scale=1">
<title>${subjects.map(({ name }) => name).join(' and ')}: ${title}</title>
<link rel="icon" href="data:,">
<style>${style}</style>
</head>
<body>
<main>${body(document)}</main>
${code && html`<script type="application/json" id="data">${data}</script>\n<script type="module">${code}</script>`}
</body>
</html>
`.source;
}

/** A browser hashes what it has parsed, in which every line ends with a line feed alone. */
async function inline(paths: string[]): Promise<Markup> {
  const texts = await Promise.all(paths.map((path) => readFile(packagePath(path), 'utf8')));
  return new Markup(texts.join('\n').replace(/\r\n?/g, '\n'));
}

function hashSource({ source }: Markup): string {
  return `'sha256-${createHash('sha256').update(source).digest('base64')}'`;
}

const seriesKey = (index: number) => html`<span class="key series-${index}">${LETTERS[index]}</span>`;
const remarkHtml = (remark: Optional<string>) => remark && html`<p class="remark">${remark}</p>`;

function body({ title, subjects, sections }: ReportDocument): Markup {
  const isPair = subjects.length > 1;
  const shown = sections.filter(({ blocks }) => blocks.some(isOnPage));
  const links = shown.map(({ title }) => title && html`<a href="#${title.toLowerCase()}">${title}</a>`);
  const headings = subjects.map(({ name, facts }, i) => {
    const items = facts
      .map((fact) => toCell(fact))
      .map(({ text, style }) => html`<li class="${style}">${text}</li>`);
    return html`<div><h1>${isPair && [seriesKey(i), ' ']}${name}</h1><ul class="facts">${items}</ul></div>`;
  });
  const warnings = subjects.map(({ warnings }, i) =>
    warnings.map((warning) => html`<p class="note">${isPair && seriesKey(i)} ${warning}</p>`),
  );
  return html`<nav><span class="brand">${title}</span>${links}</nav>
<header class="subjects">${headings}</header>
${warnings}${shown.map((section) => sectionHtml(section, isPair))}`;
}

function isOnPage(block: Optional<Block>): block is Block {
  return !!block && !(block.kind === 'table' && block.only === 'text');
}

function sectionHtml({ title, remark, layout, blocks }: Section, isPair: boolean): Markup {
  const grid = html`<div class="grid ${layout}">${blocks.filter(isOnPage).map((block) => blockHtml(block, isPair))}</div>`;
  if (!title) return grid;
  return html`<section id="${title.toLowerCase()}"><h2>${title}</h2>${remarkHtml(remark)}${grid}</section>`;
}

function blockHtml(block: Block, isPair: boolean): Content {
  if (block.kind === 'markup') return block.content;
  if (block.kind === 'metrics')
    return html`<div class="grid tiles">${block.rows.map(isPair ? pairTile : singleTile)}</div>`;

  const { title, remark, style } = block;
  const card = (content: Content) =>
    html`<div class="card ${style}">${title && html`<h3>${title}</h3>`}${remarkHtml(remark)}${content}</div>`;
  if (block.kind === 'chart')
    return card([renderChart([title, remark].filter(Boolean).join(': '), block.plot()), block.legend]);
  if (block.kind === 'table') {
    const heading = (text: string) => (LETTERS.includes(text) ? seriesKey(LETTERS.indexOf(text)) : text);
    return card(html`<div class="scroll">${tableHtml(block, heading)}</div>`);
  }
  const line = (entry: Entry) =>
    html`<p class="${toCell(entry).style ?? style ?? 'remark'}">${toCell(entry).text}</p>`;
  return (title ? card : (content: Content) => content)(block.lines.map(line));
}

function singleTile(row: Row): Markup {
  const [label, { text, detail }] = row.map((entry) => toCell(entry));
  return html`<div class="tile"><h3>${label.text}</h3><b>${text}</b><small>${detail}</small></div>`;
}

function pairTile(row: Row): Markup {
  const [label, a, b, gap] = row.map((entry) => toCell(entry));
  const sides = [a, b].map(
    ({ text, detail }, i) => html`<div title="${detail}">${seriesKey(i)} <b>${text}</b></div>`,
  );
  const difference =
    row[3] && html`<div class="gap ${gap.style}">${gap.text}<small>${gap.detail}</small></div>`;
  return html`<div class="tile pair"><h3>${label.text}</h3>${sides}${difference}</div>`;
}
