// A corpus file as passages.
import { describe } from '../../core/errors.js';
import * as s from '../../core/schema.js';
import { readText as readFileText } from '../../text/decode.js';
import { readJsonl } from '../../text/jsonl.js';
import { splitLines } from '../../text/lines.js';
import { badInput, type Row } from '../../text/record.js';
import { rowField } from '../rows.js';

export const CORPUS = {
  /** Default: JSON Lines by the file's name or first line, else paragraphs if a blank line parts any, else lines. */
  format: s.optional(s.oneOf(['jsonl', 'paragraphs', 'lines'])),
  /** Default: the first of text, contents, content, body and passage. */
  textField: s.optional(s.string),
  /** A longer document is cut into passages between words. Default 1,000. */
  maxPassageChars: s.optional(s.integer(20)),
};

export type CorpusOptions = s.InputOf<typeof CORPUS>;

export interface Passage {
  /** Empty when there is none. */
  title: string;
  text: string;
}

const TEXT_FIELDS = ['text', 'contents', 'content', 'body', 'passage'];
const MAX_ROW_BYTES = 64 * 2 ** 20;

export async function readCorpus(path: string, options: CorpusOptions = {}): Promise<Passage[]> {
  const { format, textField, maxPassageChars = 1000 } = options;
  const isJsonl = format ? format === 'jsonl' : textField !== undefined || (await looksLikeJsonl(path));
  const documents = isJsonl ? await readRows(path, textField) : await readText(path, format);
  const passages = documents
    .filter(({ title, text }) => title !== '' || text !== '')
    .flatMap(({ title, text }) => pieces(text, maxPassageChars).map((piece) => ({ title, text: piece })));
  if (passages.length === 0) throw refusal(path, 'expected at least one passage, got none');
  return passages;
}

const refusal = (where: string, problem: string) => badInput(`corpus ${where}: ${problem}`);

async function looksLikeJsonl(path: string): Promise<boolean> {
  if (/\.(jsonl?|ndjson)(\.(gz|zstd?))?$/i.test(path)) return true;
  if (/\.[ct]sv(\.(gz|zstd?))?$/i.test(path))
    throw refusal(
      path,
      "expected JSON Lines or plain text, got a table; convert it, or set format to 'lines'",
    );
  for await (const line of linesOf(path)) if (line !== '') return /^(\[\s*)?\{\s*"/.test(line);
  return false;
}

async function readRows(path: string, textField: string | undefined): Promise<Passage[]> {
  const documents: Passage[] = [];
  for await (const records of readJsonl({ name: path }, { maxRowBytes: MAX_ROW_BYTES })) {
    for (const record of records) {
      if ('problem' in record) throw refusal(record.where, record.problem);
      documents.push(toDocument(record.row, textField ? [textField] : TEXT_FIELDS, record.where));
    }
  }
  return documents;
}

function toDocument(row: Row, names: string[], where: string): Passage {
  const value = rowField(row, ...names);
  const sentences = [value].flat();
  if (!sentences.every((sentence) => typeof sentence === 'string')) {
    const fields = Object.keys(row).map((key) => (row[key] === null ? `${key} (null)` : key));
    const got = value === undefined ? `the fields [${fields.join(', ')}]` : describe(value);
    const wanted = names.map((name) => `'${name}'`).join(' or ');
    throw refusal(where, `expected text in ${wanted}, got ${got}; textField names another field`);
  }
  const text = sentences.join(' ');
  const title = rowField(row, 'title');
  if (title !== undefined) return { title: tidy(String(title)), text: tidy(text) };
  // Search-R1 puts the title in quotes on the first line.
  const [heading = '', quoted = ''] = /^"(.*)"\r?\n/.exec(text) ?? [];
  return { title: tidy(quoted), text: tidy(text.slice(heading.length)) };
}

async function readText(path: string, format: CorpusOptions['format']): Promise<Passage[]> {
  const blocks: string[][] = [[]];
  for await (const line of linesOf(path)) {
    if (line === '') blocks.push([]);
    else blocks[blocks.length - 1].push(line);
  }
  const paragraphs = blocks.filter((lines) => lines.length > 0);
  const byParagraph = format ? format === 'paragraphs' : paragraphs.length > 1;
  const texts = byParagraph ? paragraphs.map((lines) => lines.join(' ')) : paragraphs.flat();
  return texts.map((text) => ({ title: '', text }));
}

async function* linesOf(path: string): AsyncGenerator<string> {
  let line = 0;
  for await (const text of splitLines(readFileText({ name: path }), MAX_ROW_BYTES)) {
    line++;
    if (text === null)
      throw refusal(`${path}, line ${line}`, `the line is longer than ${MAX_ROW_BYTES} bytes`);
    yield tidy(text);
  }
}

/** One line with single spaces. A byte-order mark counts as a space. */
function tidy(text: string): string {
  return text.replace(/\s{2,}|[^\S ]/g, ' ').trim();
}

/** Of about equal length, so that the last is no scrap of a few words. */
function pieces(text: string, maxChars: number): string[] {
  const all: string[] = [];
  let rest = text;
  while (rest.length > maxChars) {
    const even = Math.ceil(rest.length / Math.ceil(rest.length / maxChars));
    const head = rest.slice(0, maxChars + 1);
    const space = [head.indexOf(' ', even), head.lastIndexOf(' ')].find((at) => at > 0);
    const end = space ?? even - (/[\udc00-\udfff]/.test(rest[even]) ? 1 : 0);
    all.push(rest.slice(0, end));
    rest = rest.slice(end).trimStart();
  }
  return [...all, rest];
}
