// The sheets of a workbook, and their cells as text. What a number means is in its format.
import { type SeekableFile, unreadable } from '../../text/file.js';
import type { ReaderOptions } from './reader-options.js';
import { FORMATS_READ } from './signatures.js';
import { isoTime } from './typed-values.js';
import { Archive, type Attributes } from './xlsx-archive.js';

export interface Sheet {
  title: string;
  isHidden: boolean;
  /** Those that hold anything. */
  rows(): AsyncGenerator<SheetRow[]>;
}

/** What the sheets of a workbook share. */
interface Shared {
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
const [MAX_ROWS, MAX_COLUMNS, MAX_STYLES] = [2 ** 20, 2 ** 14, 2 ** 16];
/** 1 January 1970, as a day of each calendar. The first holds a 29 February 1900, which never was. */
const [EPOCH_1900, EPOCH_1904, FALSE_LEAP_DAY] = [25_569, 24_107, 60];

/** In a number format, quoted text, colours and locales say nothing about the number. */
const DECORATION = /"[^"]*"|[\\_*].|\[(?![hms]+\])[^\]]*\]|General/gi;

/** Other zip archives, by a path in them. */
const OTHER_ARCHIVES: readonly [path: RegExp, description: string][] = [
  [/^content\.xml$/, 'an OpenDocument file (.ods); save it as .xlsx'],
  [/^xl\/workbook\.bin$/, 'a binary workbook (.xlsb); save it as .xlsx'],
  [/^index\/document\.iwa$/, 'a Numbers document; export it as .xlsx'],
  [/^word\/document\.xml$/, `a Word document; expected ${FORMATS_READ}`],
  [/\/data\.pkl$/, `a file of torch.save(); convert it to ${FORMATS_READ}`],
  [/^[^/]+\.npy$/, `an archive of NumPy arrays (.npz); convert it to ${FORMATS_READ}`],
];

export async function openSheets(file: SeekableFile, options: ReaderOptions): Promise<Sheet[]> {
  const archive = await Archive.open(file, options);
  const root = archive.parts.has('_rels/.rels') ? await archive.readRelations('') : [];
  const path = root.find(({ type }) => type === 'officeDocument')?.path;
  const tags = path?.endsWith('.xml') && !path.startsWith('word/') ? await archive.readTags(path) : [];
  if (!path || tags[0]?.tag !== 'workbook') {
    const other = OTHER_ARCHIVES.find(([mark]) => [...archive.parts.keys()].some((each) => mark.test(each)));
    throw unreadable(file.name, `it is ${other?.[1] ?? 'a zip archive; unpack it'}`);
  }
  const relations = await archive.readRelations(path);
  const [strings, styles] = ['sharedStrings', 'styles'].map((name) =>
    relations.find(({ type }) => type === name),
  );
  const isOn = (name: string) => tags.some((tag) => tag[name] === '1' || tag[name] === 'true');
  const shared: Shared = {
    strings: strings ? await readStrings(archive, strings.path) : [],
    formats: styles ? await readFormats(archive, styles.path) : [],
    countsFrom1904: isOn('date1904'),
    isUncalculated: isOn('fullCalcOnLoad'),
  };
  const byId = new Map(relations.map((relation) => [relation.id, relation]));
  return tags.flatMap(({ tag, name: title = '', state = 'visible', ...rest }) => {
    const part = byId.get(Object.entries(rest).find(([key]) => key.endsWith(':id'))?.[1] ?? '');
    if (tag !== 'sheet' || part?.type !== 'worksheet') return []; // a chart may be a sheet too
    return { title, isHidden: state !== 'visible', rows: () => readRows(archive, part.path, title, shared) };
  });
}

/** As far as it matters here, for a format that the workbook need not spell out. */
function builtInFormat(id: number): string {
  if (id === 9 || id === 10) return '0%';
  if (id === 46) return '[h]:mm:ss';
  if ((id >= 18 && id <= 21) || id === 32 || id === 33 || id === 45 || id === 47) return 'h:mm';
  return (id >= 14 && id <= 22) || (id >= 27 && id <= 36) || (id >= 50 && id <= 58) ? 'y-m-d' : '';
}

async function readFormats(archive: Archive, path: string): Promise<string[]> {
  const codes = new Map<number, string>();
  const formats: string[] = [];
  let list = '';
  await archive.parseWhole(path, {
    open(tag, { numFmtId, formatCode = '' }) {
      const id = Number(numFmtId);
      if (/^(numFmts|cellStyleXfs|cellXfs|dxfs)$/.test(tag)) list = tag;
      else if (tag === 'numFmt' && list === 'numFmts')
        codes.set(id, formatCode.slice(0, 255).replace(DECORATION, '').split(';')[0]);
      else if (tag === 'xf' && list === 'cellXfs') formats.push(codes.get(id) ?? builtInFormat(id));
      if (formats.length > MAX_STYLES) throw new Error(`it has more than ${MAX_STYLES} styles`);
    },
  });
  return formats;
}

async function readStrings(archive: Archive, path: string): Promise<string[]> {
  const strings: string[] = [];
  await archive.parseWhole(path, { close: (tag, takeText) => tag === 'si' && strings.push(takeText()) > 0 });
  return strings;
}

async function* readRows(archive: Archive, path: string, title: string, shared: Shared) {
  const rows: SheetRow[] = [];
  let row: SheetRow = { number: 0, cells: [], percentages: [] };
  let cell: Attributes = {};
  let column = -1;
  let hasFormula = false;
  let rowCount = 0;
  let isInRows = false;

  function endCell(value: string): void {
    const { t: type = 'n', s: style = 0 } = cell;
    // Libraries store no result, or a 0 in its stead.
    if (hasFormula && type === 'n' && (value === '' || (value === '0' && shared.isUncalculated)))
      row.uncalculated ??= cell.r ?? String(column + 1);
    if (value === '') return;
    if (!(column >= 0 && column < MAX_COLUMNS))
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
      if (tag === 'sheetData') isInRows = true;
      else if (tag === 'row') {
        if (++rowCount > MAX_ROWS) throw new Error(`a sheet has more than ${MAX_ROWS} rows`);
        row = { number: Number(attributes.r ?? row.number + 1), cells: [], percentages: [] };
        column = -1;
      } else if (tag === 'c') {
        cell = attributes;
        column = cell.r === undefined ? column + 1 : columnIndex(cell.r);
        hasFormula = false;
      } else if (tag === 'f') hasFormula = true;
    },
    close(tag: string, takeText: () => string) {
      if (tag === 'sheetData') isInRows = false;
      if (!isInRows) return true;
      if (tag === 'c') endCell(takeText());
      else if (tag === 'row' && (row.cells.length > 0 || row.uncalculated)) rows.push(row);
      return tag === 'row';
    },
  };
  for await (const _ of archive.parse(path, listener, () => `${archive.name}:${title}, row ${row.number}`))
    yield rows.splice(0);
}

/** 0 for A1. */
function columnIndex(reference: string): number {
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
  return String(isComputed ? toShownDigits(number) : number);
}

/** A spreadsheet shows 15 digits, so that 0.1 + 0.2 is 0.3. */
export function toShownDigits(number: number): number {
  return Number(number.toPrecision(15));
}
