// Splits a template into tokens, with `trim_blocks` and `lstrip_blocks` on, as transformers has them.
import { strip } from './members.js';
import { SPACES } from './values.js';

export interface Token {
  /** A 'symbol' is an operator, a bracket, or the start or end of a tag. */
  kind: 'text' | 'name' | 'number' | 'string' | 'symbol' | 'end';
  text: string;
  offset: number;
}

const SPACE = `[${SPACES}]*`;
const DIGITS = String.raw`\d+(?:_\d+)*`;
const sticky = (source: string) => new RegExp(source, 'suy');
const blockEnd = (mark: string) => String.raw`(?:\+${mark}\}|-${mark}\}${SPACE}|${mark}\}\n?)`;

const TAG_START = /\{([{%#])([-+]?)/g;
const RAW_START = sticky(String.raw`${SPACE}raw${SPACE}(?:-%\}${SPACE}|%\})`);
const RAW_BODY = sticky(String.raw`(.*?)\{%([-+]?)${SPACE}endraw${SPACE}${blockEnd('%')}`);
const COMMENT = sticky(`.*?${blockEnd('#')}`);
const TAG_ENDS = { '%': sticky(blockEnd('%')), '{': sticky(String.raw`-\}\}${SPACE}|\}\}`) };
const GAP = sticky(SPACE);
const PATTERNS = [
  ['number', sticky(String.raw`(?<!\.)${DIGITS}(?:\.${DIGITS})?(?:[eE][-+]?${DIGITS})?|\d+`)],
  ['name', /[\p{ID_Start}_]\p{ID_Continue}*/uy],
  ['string', /'[^'\\]*(?:\\.[^'\\]*)*'|"[^"\\]*(?:\\.[^"\\]*)*"/sy],
  ['symbol', /\/\/|\*\*|[=!<>]=|[-+*/%~[\](){}<>=.:|,]/y],
] as const;

export class Tokens {
  private readonly source: string;
  private readonly tokens: Token[] = [];
  /** In the source, while it is split. */
  private offset = 0;
  /** In the tokens, while they are read. */
  private position = 0;

  constructor(template: string) {
    this.source = template.replace(/\r\n?/g, '\n').replace(/\n$/, '');
    for (let start = this.match(TAG_START, true); start; start = this.match(TAG_START, true)) {
      if (start[1] === '#') this.require(COMMENT, 'the end of a comment');
      else if (start[1] === '%' && this.match(RAW_START)) {
        const { 1: text, 2: sign, index } = this.require(RAW_BODY, 'endraw');
        this.addText(index, index + text.length, '%', sign);
      } else this.addTag(start[1] as '%' | '{');
    }
    this.addText(this.offset, this.source.length, '{', '');
    this.tokens.push({ kind: 'end', text: 'the end', offset: this.source.length });
  }

  peek(ahead = 0): Token {
    return this.tokens[Math.min(this.position + ahead, this.tokens.length - 1)];
  }

  next(): Token {
    const token = this.peek();
    this.position++;
    return token;
  }

  /** Whether the next tokens are these names or symbols. */
  sees(...texts: string[]): boolean {
    return texts.every((text, i) => this.peek(i).text === text && this.peek(i).kind !== 'text');
  }

  skip(...texts: string[]): boolean {
    if (!this.sees(...texts)) return false;
    this.position += texts.length;
    return true;
  }

  expect(...texts: string[]): void {
    if (!this.skip(...texts)) this.refuse(`'${texts.join(' ')}'`);
  }

  /** Gives what has been parsed, once the token after it is read. */
  closedBy<T>(end: string, parsed: T): T {
    this.expect(end);
    return parsed;
  }

  name(): string {
    return this.peek().kind === 'name' ? this.next().text : this.refuse('a name');
  }

  /** Whether this name has been read since `start`. */
  hasRead(name: string, start: Token): boolean {
    const read = this.tokens.slice(this.tokens.indexOf(start), this.position);
    return read.some(({ kind, text }) => kind === 'name' && text === name);
  }

  refuse(expected: string, offset = this.peek().offset): never {
    const line = this.source.slice(0, offset).split('\n').length;
    const got =
      offset < this.source.length ? JSON.stringify(this.source.slice(offset, offset + 20)) : 'the end';
    throw new SyntaxError(`line ${line}: expected ${expected}, got ${got}`);
  }

  private match(pattern: RegExp, addsText = false): RegExpExecArray | null {
    pattern.lastIndex = this.offset;
    const match = pattern.exec(this.source);
    if (match && addsText) this.addText(this.offset, match.index, match[1], match[2]);
    if (match) this.offset = pattern.lastIndex;
    return match;
  }

  private require(pattern: RegExp, expected: string): RegExpExecArray {
    return this.match(pattern) ?? this.refuse(expected, this.offset);
  }

  /** `mark` and `sign` are those of the tag that follows, as in `{%-`. */
  private addText(start: number, end: number, mark: string, sign: string): void {
    let text = this.source.slice(start, end);
    const lineStart = text.lastIndexOf('\n') + 1;
    const startsLine = lineStart > 0 || start === 0 || this.source[start - 1] === '\n';
    if (sign === '-') text = strip(text, null, 'right');
    else if (sign === '' && mark !== '{' && startsLine && strip(text.slice(lineStart), null, 'both') === '')
      text = text.slice(0, lineStart);
    if (text) this.tokens.push({ kind: 'text', text, offset: start });
  }

  private addTag(mark: '%' | '{'): void {
    const add = (kind: Token['kind'], text: string, offset = this.offset) =>
      this.tokens.push({ kind, text, offset });
    add('symbol', `{${mark}`);
    let braces = 0; // within a dict, `}}` ends no tag
    for (this.match(GAP); braces > 0 || !this.match(TAG_ENDS[mark]); this.match(GAP)) {
      const start = this.offset;
      const [kind] = PATTERNS.find(([, pattern]) => this.match(pattern)) ?? this.refuse('a token', start);
      const text = this.source.slice(start, this.offset);
      braces += text === '{' ? 1 : text === '}' ? -1 : 0;
      add(kind, text, start);
    }
    add('symbol', mark === '%' ? '%}' : '}}');
  }
}
