// One sheet of an Excel workbook, read as the CSV file that it would be saved as.
import { describe } from '../../core/errors.js';
import { type InputFile, readSeekable, type SeekableFile } from '../../text/file.js';
import { shellWord } from '../../text/printable.js';
import { badInput, type Reader, type SourceRecord, tooLarge } from '../../text/record.js';
import { inferRole } from '../columns.js';
import type { ReaderOptions } from './reader-options.js';
import { columnName, findHeader, HEAD_RECORDS, type Header, recordMaker } from './table.js';
import { openSheets, type Sheet, type SheetRow, toShownDigits } from './xlsx-sheets.js';

/** `at` is the number of the header's row. */
type Table = Header & { title: string };

const HEAD_CHARS = 2 ** 20;

const countChars = (cells: string[]) => cells.reduce((sum, cell) => sum + cell.length, 0);
const padded = (cells: string[], length: number) => Array.from({ length }, (_, i) => cells[i] ?? '');

/** `wanted` is the title of a sheet. The one that is read is returned. */
export async function openXlsx(
  input: InputFile,
  wanted: string | undefined,
  options: ReaderOptions,
): Promise<{ read: Reader; sheet: string }> {
  const titles: string[] = [];
  const found = readSeekable(input, '.xlsx', async function* (file) {
    for (const sheet of await openSheets(file, options)) {
      titles.push(sheet.title);
      if (wanted === undefined ? !sheet.isHidden : sheet.title.toLowerCase() === wanted.toLowerCase())
        yield await findTable(sheet, options);
    }
  });
  const tables: Table[] = [];
  for await (const table of found) if (table) tables.push(table);

  // A sheet of notes names no column that we know.
  const known = tables.filter(({ roles }) => roles > 0);
  const candidates = known.length > 0 ? known : tables;
  if (tables.length === 0 && wanted === undefined && titles.length <= 1)
    return { read: async function* () {}, sheet: '' };
  if (candidates.length !== 1) {
    const lack = `no rows in a ${wanted === undefined ? 'visible sheet' : `sheet called ${describe(wanted)}`}`;
    const choices = tables.length > 0 ? candidates.map(({ title }) => title) : titles;
    const fix = `name one of ${choices.map(describe).join(', ')}, as in ${shellWord(`${input.name}:${choices[0]}`)}`;
    throw badInput(`${input.name} has ${tables.length > 0 ? 'several sheets' : lack}; ${fix}`);
  }
  const [table] = candidates;
  if (tables.length > 1)
    options.onWarning?.(`of the sheets of ${input.name}, only ${describe(table.title)} is read`);
  const read = () => readSeekable(input, '.xlsx', (file) => readTable(file, table, options));
  return { read, sheet: table.title };
}

async function findTable({ title, rows }: Sheet, { map }: ReaderOptions): Promise<Table | undefined> {
  const head: SheetRow[] = [];
  for await (const batch of rows()) {
    head.push(...batch.slice(0, HEAD_RECORDS - head.length));
    if (head.length === HEAD_RECORDS || countChars(head.flatMap(({ cells }) => cells)) > HEAD_CHARS) break;
  }
  // The gap under a note helps to tell it from the header.
  const spaced = head.flatMap((row, i) =>
    row.number > (head[i - 1]?.number ?? Infinity) + 1 ? [{ number: 0, cells: [] }, row] : row,
  );
  const width = Math.max(1, ...head.map(({ cells }) => cells.length));
  const records = spaced.map(({ cells }) => padded(cells, width));
  const header = findHeader(records, 0, map);
  return header && { ...header, title, at: spaced[header.at].number, regularity: 1 };
}

async function* readTable(file: SeekableFile, table: Table, options: ReaderOptions) {
  const place = (row: number) => `${file.name}:${table.title}, row ${row}`;
  // Numbers are stored with a point in every language.
  const makerFor = (cells: string[]) =>
    recordMaker(place(table.at), { ...table, cells }, { ...options, decimalMark: 'point' });
  const keepsPercent = table.cells.map((cell) =>
    /^(prompt|answer|completion)$/.test(inferRole(columnName(cell), options.map) ?? ''),
  );
  let [width, toRecord] = [table.cells.length, makerFor(table.cells)];

  function convert({ number, cells: given, percentages, uncalculated }: SheetRow): SourceRecord | [] {
    const where = place(number);
    if (number <= table.at) return [];
    if (uncalculated) {
      const fix = 'open the workbook in a spreadsheet and save it, or store the cell as text';
      return { where, problem: `the formula in cell ${uncalculated} has no saved value; ${fix}` };
    }
    if (countChars(given) > options.maxRowBytes) return { where, problem: tooLarge(options.maxRowBytes) };
    if (given.length > width) {
      width = 2 * given.length;
      toRecord = makerFor(padded(table.cells, width));
    }
    const cells = padded(given, width);
    for (const at of percentages)
      if (keepsPercent[at]) cells[at] = `${toShownDigits(100 * Number(cells[at]))}%`;
    return toRecord(cells, where) ?? [];
  }

  for (const { title, rows } of await openSheets(file, options))
    if (title === table.title) for await (const batch of rows()) yield batch.flatMap(convert);
}
