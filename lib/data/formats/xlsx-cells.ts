// The cells of a sheet as text. What a number means is in its format.
import { isoTime } from './typed-values.js';
import type { Archive, Attributes } from './xlsx-archive.js';

/** What the sheets of a workbook share. */
export interface Shared {
  strings: string[];
  /** The code of the number format, by style. */
  formats: string[];
  countsFrom1904: boolean;
  /** Its writer left the formulas for a spreadsheet to work out. */
  isUncalculated: boolean;
}

export interface SheetRow {
  number: number;
  /** Sparse. */
  cells: string[];
  /** The columns whose number is shown as a percentage. */
  percentages: number[];
  /** A cell with a formula and no value, such as B2. */
  uncalculated?: string;
}

/** The format's own limits. */
const [MOST_ROWS, MOST_COLUMNS, MOST_STYLES] = [2 ** 20, 2 ** 14, 2 ** 16];
/** 1 January 1970, as a day of each calendar. The first holds a 29 February 1900, which never was. */
const [EPOCH_1900, EPOCH_1904, FALSE_LEAP_DAY] = [25_569, 24_107, 60];

/** As far as it matters here, for a format that the workbook need not spell out. */
function builtInFormat(id: number): string {
  if (id === 9 || id === 10) return '0%';
  if (id === 46) return '[h]:mm:ss';
  if ((id >= 18 && id <= 21) || id === 32 || id === 33 || id === 45 || id === 47) return 'h:mm';
  return (id >= 14 && id <= 22) || (id >= 27 && id <= 36) || (id >= 50 && id <= 58) ? 'y-m-d' : '';
}

export async function formatsIn(archive: Archive, path: string): Promise<string[]> {
  const codes = new Map<number, string>();
  const formats: string[] = [];
  let list = '';
  await archive.parseWhole(path, {
    open(tag, { numFmtId, formatCode = '' }) {
      const id = Number(numFmtId);
      if (/^(numFmts|cellStyleXfs|cellXfs|dxfs)$/.test(tag)) list = tag;
      // Quoted text, colours and locales say nothing about the number.
      else if (tag === 'numFmt' && list === 'numFmts')
        codes.set(
          id,
          formatCode
            .slice(0, 255)
            .replace(/"[^"]*"|[\\_*].|\[(?![hms]+\])[^\]]*\]|General/gi, '')
            .split(';')[0],
        );
      else if (tag === 'xf' && list === 'cellXfs') formats.push(codes.get(id) ?? builtInFormat(id));
      if (formats.length > MOST_STYLES) throw new Error(`it has more than ${MOST_STYLES} styles`);
    },
  });
  return formats;
}

/** Gathers the text of a cell or of a shared string from its runs, without the hints on its pronunciation. */
class Text {
  #text = '';
  #isOpen = false;
  #isHint = false;

  open(tag: string): void {
    if (tag === 'rPh') this.#isHint = true;
    this.#isOpen = (tag === 't' || tag === 'v') && !this.#isHint;
  }

  text(text: string): void {
    if (this.#isOpen) this.#text += text;
  }

  close(tag: string): void {
    if (tag === 'rPh') this.#isHint = false;
    this.#isOpen = false;
  }

  /** XML cannot hold control characters, so they are written as _x000D_. */
  take(): string {
    const text = this.#text;
    this.#text = '';
    return text.replace(/_x([\da-fA-F]{4})_/g, (_, code) => String.fromCharCode(Number.parseInt(code, 16)));
  }
}

export async function stringsIn(archive: Archive, path: string): Promise<string[]> {
  const strings: string[] = [];
  const text = new Text();
  await archive.parseWhole(path, {
    open: (tag) => text.open(tag),
    text: (piece) => text.text(piece),
    close(tag) {
      text.close(tag);
      if (tag === 'si') strings.push(text.take());
      return tag === 'si';
    },
  });
  return strings;
}

/** The rows that hold anything. `name` is the sheet's, for messages. */
export async function* rowsIn(
  archive: Archive,
  path: string,
  name: string,
  shared: Shared,
): AsyncGenerator<SheetRow[]> {
  const rows: SheetRow[] = [];
  const text = new Text();
  let row: SheetRow = { number: 0, cells: [], percentages: [] };
  let cell: Attributes = {};
  let column = -1;
  let hasFormula = false;
  let rowCount = 0;
  let isInRows = false;

  function endCell(): void {
    const value = text.take();
    const { t: type = 'n', s: style = 0 } = cell;
    // Libraries store no result, or a 0 in its stead.
    if (hasFormula && type === 'n' && (value === '' || (value === '0' && shared.isUncalculated)))
      row.uncalculated ??= cell.r ?? String(column + 1);
    if (value === '') return;
    if (!(column >= 0 && column < MOST_COLUMNS))
      throw new Error(`row ${row.number} has a cell outside the sheet`);
    const format = shared.formats[Number(style)] ?? '';
    if (type === 'n' && format.includes('%')) row.percentages.push(column);
    if (type === 'n') row.cells[column] = numberText(value, format, hasFormula, shared);
    else if (type === 'b') row.cells[column] = value === '1' || value === 'true' ? 'TRUE' : 'FALSE';
    else row.cells[column] = type === 's' ? shared.strings[Number(value)] : value;
    if (row.cells[column] === undefined) throw new Error(`row ${row.number} refers to text that is missing`);
  }

  const listener = {
    open(tag: string, attributes: Attributes) {
      text.open(tag);
      if (tag === 'sheetData') isInRows = true;
      else if (tag === 'row') {
        if (++rowCount > MOST_ROWS) throw new Error(`a sheet has more than ${MOST_ROWS} rows`);
        row = { number: Number(attributes.r ?? row.number + 1), cells: [], percentages: [] };
        column = -1;
      } else if (tag === 'c') {
        cell = attributes;
        column = cell.r === undefined ? column + 1 : columnOf(cell.r);
        hasFormula = false;
      } else if (tag === 'f') hasFormula = true;
    },
    text: (piece: string) => text.text(piece),
    close(tag: string) {
      text.close(tag);
      if (tag === 'sheetData') isInRows = false;
      if (!isInRows) return true;
      if (tag === 'c') endCell();
      else if (tag === 'row' && (row.cells.length > 0 || row.uncalculated)) rows.push(row);
      return tag === 'row';
    },
  };
  for await (const _ of archive.parse(path, listener, () => `${name}, row ${row.number}`))
    yield rows.splice(0);
}

/** 0 for A1. */
function columnOf(reference: string): number {
  let column = 0;
  for (let i = 0; reference.charCodeAt(i) >= 65; i++) column = 26 * column + reference.charCodeAt(i) - 64;
  return column - 1;
}

function numberText(stored: string, format: string, isComputed: boolean, { countsFrom1904 }: Shared): string {
  const number = Number(stored);
  if (!Number.isFinite(number)) return stored;
  if (number >= 0 && /[ymdhs]/i.test(format)) {
    const milliseconds = Math.round(number * 86_400_000);
    const time = isoTime(BigInt(milliseconds), 3).split('T')[1] ?? '';
    const isElapsed = format.includes('[') || (/[hs]/i.test(format) && !/[yd]/i.test(format) && number < 1);
    if (isElapsed) return String(Math.floor(milliseconds / 3_600_000)).padStart(2, '0') + time.slice(2);
    const epoch = countsFrom1904 ? EPOCH_1904 : EPOCH_1900 - Number(number < FALSE_LEAP_DAY);
    return isoTime(BigInt(milliseconds - epoch * 86_400_000), 3).replace(/T00:00:00$/, '');
  }
  if (/^\d+$/.test(stored)) return /^0+$/.test(format) ? stored.padStart(format.length, '0') : stored;
  if (/^-\d+$/.test(stored)) return stored;
  return String(isComputed ? shown(number) : number);
}

/** A spreadsheet shows 15 digits, so that 0.1 + 0.2 is 0.3. */
export function shown(number: number): number {
  return Number(number.toPrecision(15));
}
