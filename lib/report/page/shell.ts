// One self-contained page. Its policy lets the browser run its own style and script, and load nothing.

import { createHash } from 'node:crypto';
import { readFile } from 'node:fs/promises';
import { packagePath } from '../../core/package.js';
import { type Content, html, Markup } from '../../text/html.js';

export interface Page {
  title: string;
  body: Content;
  /** Paths under lib/ of style sheets to add to the shell's. */
  styles?: string[];
  /** The path of a module under dist/, and what it finds as JSON in the element `#data`. */
  script?: { module: string; data: unknown };
}

export async function pageOf({ title, body, styles = [], script }: Page): Promise<string> {
  const sheets = ['report/page/shell.css', ...styles].map((path) => packagePath(`lib/${path}`));
  // A browser hashes what it has parsed, in which every line ends with a line feed alone.
  const parsed = (text: string) => new Markup(text.replace(/\r\n?/g, '\n'));
  const style = parsed((await Promise.all(sheets.map((sheet) => readFile(sheet, 'utf8')))).join('\n'));
  const code = script && parsed(await readFile(packagePath(`dist/${script.module}`), 'utf8'));
  const data = script && new Markup(JSON.stringify(script.data).replaceAll('<', '\\u003c'));
  const policy = [
    "default-src 'none'",
    `style-src ${hashOf(style)}`,
    `script-src ${code ? hashOf(code) : "'none'"}`,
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
<title>${title}</title>
<link rel="icon" href="data:,">
<style>${style}</style>
</head>
<body>
<main>${body}</main>
${code && html`<script type="application/json" id="data">${data}</script>\n<script type="module">${code}</script>`}
</body>
</html>
`.source;
}

function hashOf({ source }: Markup): string {
  return `'sha256-${createHash('sha256').update(source).digest('base64')}'`;
}

export function section(id: string, title: string, remark: Content, content: Content): Markup {
  return html`<section id="${id}"><h2>${title}</h2>${remark && html`<p class="remark">${remark}</p>`}${content}</section>`;
}

export function card(title: string, remark: Content, content: Content, className = ''): Markup {
  return html`<div class="card ${className}"><h3>${title}</h3>${remark && html`<p class="remark">${remark}</p>`}${content}</div>`;
}

/** The letter and colour by which charts and tables tell series apart. */
export function seriesKey(index: number): Markup {
  return html`<span class="key series-${index}">${'AB'[index]}</span>`;
}
