// JSON as Python writes it, and the Python literals that pandas leaves in the cells of a CSV file.
import { CoppiceError } from '../core/errors.js';

/** Of lists and objects. What takes a row from here recurses: JSON.stringify, templates, workers, Python. */
export const MAX_DEPTH = 128;

export class TooDeep extends CoppiceError {
  constructor(field?: string) {
    const place = field === undefined ? '' : `field '${field}': `;
    super('INVALID_INPUT', `${place}lists and objects are nested deeper than the limit of ${MAX_DEPTH}`);
  }
}

const [QUOTE, BACKSLASH, COMMA, MINUS, ZERO, NINE, N, I] = Buffer.from('"\\,-09NI');
const [OPEN_LIST, CLOSE_LIST, OPEN_OBJECT, CLOSE_OBJECT] = Buffer.from('[]{}');
/** Only a value is matched, so that no malformed number or key turns into a string. */
const INEXACT = /(NaN|-?Infinity|-?[1-9]\d{15}\d*)(?=\s*(?:[,\]}]|$))/y;

/**
 * JSON.parse, for what Python writes too. NaN, its missing value, becomes null. Infinity, and an integer too
 * large for a double, become strings. Throws TooDeep before it builds anything, naming `field`: that of the whole
 * text, or one for each item of its list, or else the outermost key.
 */
export function parseJson(text: string, field?: string | readonly string[]): unknown {
  let exact = ''; // stands for the text before `copied`
  let [copied, depth, item, keyStart, keyEnd] = [0, 0, 0, 0, 0];
  for (let at = 0; at < text.length; at++) {
    const code = text.charCodeAt(at);
    if (code === QUOTE) {
      const start = at;
      at = closingQuote(text, at);
      if (depth !== 1) continue;
      keyStart = start + 1;
      keyEnd = at;
    } else if (code === COMMA) {
      if (depth === 1) item++;
    } else if (code === OPEN_LIST || code === OPEN_OBJECT) {
      if (++depth <= MAX_DEPTH) continue;
      if (typeof field === 'string') throw new TooDeep(field);
      throw new TooDeep(/^\s*\{/.test(text) ? text.slice(keyStart, keyEnd).slice(0, 200) : field?.[item]);
    } else if (code === CLOSE_LIST || code === CLOSE_OBJECT) {
      if (--depth <= 0) break;
    } else if (code === MINUS || (code >= ZERO && code <= NINE) || code === N || code === I) {
      const start = at;
      while (isInWord(text.charCodeAt(at + 1))) at++;
      if (at - start < 15 && text.charCodeAt(at) <= NINE) continue; // a short number
      INEXACT.lastIndex = start;
      const word = INEXACT.exec(text)?.[0];
      if (word === undefined || Number.isSafeInteger(Number(word))) continue;
      exact += text.slice(copied, start) + (word === 'NaN' ? 'null' : `"${word}"`);
      copied = at + 1;
    }
  }
  return JSON.parse(exact + text.slice(copied));
}

/** A letter, a digit, a sign or a point. */
function isInWord(code: number): boolean {
  const lower = code | 0x20;
  return (code >= 0x2b && code <= NINE && code !== COMMA) || (lower >= 0x61 && lower <= 0x7a);
}

/** Where the string that opens at `start` closes. The text's length if it never does. */
function closingQuote(text: string, start: number): number {
  const quote = text[start];
  for (let at = text.indexOf(quote, start + 1); at >= 0; at = text.indexOf(quote, at + 1)) {
    let backslashes = 0;
    while (text.charCodeAt(at - 1 - backslashes) === BACKSLASH) backslashes++;
    if (backslashes % 2 === 0) return at;
  }
  return text.length;
}

/**
 * A list or a dict, as JSON or as Python and NumPy print it. Undefined for any other text, and for one that is
 * nested too deeply, unless it is the cell of a `field`: then that is thrown.
 */
export function parseLiteral(text: string, field?: string): unknown {
  if (!/^\s*[[{]/.test(text)) return undefined;
  try {
    return parseJson(text);
  } catch {} // Python's spelling is next, in which brackets may be text between single quotes
  try {
    return parseJson(pythonToJson(text));
  } catch (error) {
    if (error instanceof TooDeep && field !== undefined) throw new TooDeep(field);
    return undefined;
  }
}

/** The list or dict that a cell holds as text, or else the cell. */
export function openCell(cell: unknown, field?: string): unknown {
  return typeof cell === 'string' ? (parseLiteral(cell, field) ?? cell) : cell;
}

/** A string is matched by its first quote alone. */
const TOKEN = /,\s*dtype=[\w<']+|(?:np\.\w+|array)\(|[\w.+-]+|\S/g;
const WORDS = new Map(
  Object.entries({
    True: 'true',
    False: 'false',
    None: 'null',
    nan: 'null',
    inf: 'Infinity',
    '-inf': '-Infinity',
  }),
);
const ESCAPES: Record<string, string> = { n: '\n', r: '\r', t: '\t', '\\': '\\', "'": "'", '"': '"' };

function pythonToJson(text: string): string {
  const closers: string[] = []; // a tuple's parenthesis ends a list, and that of array(...) nothing
  const json: string[] = [];
  let afterValue = false;
  for (const token of tokenize(text)) {
    if (/^,\s*dtype/.test(token)) continue;
    if (/^[\]})]$/.test(token)) {
      const closer = closers.pop();
      if (closer === undefined) throw new SyntaxError('a bracket closes nothing');
      if (json.at(-1) === ',' && closer === ']' && token === ')') json.pop(); // a tuple of one
      json.push(token === ')' ? closer : token);
      afterValue = true;
    } else if (token === ',' || token === ':') {
      json.push(token);
      afterValue = false;
    } else {
      if (afterValue) json.push(','); // NumPy separates items with spaces alone
      afterValue = !'[{('.includes(token[token.length - 1]);
      if (afterValue) json.push(tokenToJson(token));
      else {
        const closer = token === '(' ? ']' : token.endsWith('(') ? '' : ')';
        if (closers.push(closer) > 2 * MAX_DEPTH) throw new TooDeep(); // array([ is one level
        json.push(token === '(' ? '[' : token.endsWith('(') ? '' : token);
      }
    }
  }
  return json.join('');
}

function* tokenize(text: string): Generator<string> {
  const pattern = new RegExp(TOKEN);
  for (let match = pattern.exec(text); match; match = pattern.exec(text)) {
    if (match[0] === '"' || match[0] === "'") pattern.lastIndex = closingQuote(text, match.index) + 1;
    if (pattern.lastIndex > text.length) throw new SyntaxError('a quote is never closed');
    yield text.slice(match.index, pattern.lastIndex);
  }
}

function tokenToJson(token: string): string {
  if (!/^['"]/.test(token)) return WORDS.get(token) ?? token.replace(/(?<=\d)\.(?!\d)/, '');
  const text = token
    .slice(1, -1)
    .replace(/\\(x[\da-fA-F]{2}|u[\da-fA-F]{4}|U[\da-fA-F]{8}|.)/gs, (whole, code: string) =>
      code.length > 1 ? String.fromCodePoint(Number.parseInt(code.slice(1), 16)) : (ESCAPES[code] ?? whole),
    );
  return JSON.stringify(text);
}
