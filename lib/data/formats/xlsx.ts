// One sheet of an Excel workbook, read as the CSV file that it would be saved as.
import { posix } from 'node:path';
import { CoppiceError, describe } from '../../core/errors.js';
import { type InputFile, SeekableFile, unreadable, unsound } from '../../text/file.js';
import { shellWord } from '../../text/printable.js';
import { type Reader, type SourceRecord, tooLarge } from '../../text/record.js';
import { FORMATS_READ } from '../../text/signatures.js';
import { roleOf } from '../columns.js';
import { headerMatcher } from './csv.js';
import { checkHeader, headerIn, isFilled, nameIn, RECORDS_LOOKED_AT } from './csv-dialect.js';
import { rowMaker } from './csv-row.js';
import type { ReaderOptions } from './reader-options.js';
import { Archive } from './xlsx-archive.js';
import { formatsIn, rowsIn, type Shared, type SheetRow, shown, stringsIn } from './xlsx-cells.js';

interface Sheet {
  title: string;
  isHidden: boolean;
  rows(): AsyncGenerator<SheetRow[]>;
}

interface Table {
  title: string;
  header: string[];
  headerRow: number;
  hasRoles: boolean;
}

const HEAD_CHARS = 2 ** 20;

/** Other zip archives, by a path in them. */
const OTHER_ARCHIVES: readonly [path: RegExp, description: string][] = [
  [/^content\.xml$/, 'an OpenDocument file (.ods); save it as .xlsx'],
  [/^xl\/workbook\.bin$/, 'a binary workbook (.xlsb); save it as .xlsx'],
  [/^index\/document\.iwa$/, 'a Numbers document; export it as .xlsx'],
  [/^word\/document\.xml$/, `a Word document; expected ${FORMATS_READ}`],
  [/\/data\.pkl$/, `a file of torch.save(); convert it to ${FORMATS_READ}`],
  [/^[^/]+\.npy$/, `an archive of NumPy arrays (.npz); convert it to ${FORMATS_READ}`],
];

/** `wanted` is the title of a sheet. The one that is read is returned. */
export async function openXlsx(
  file: InputFile,
  wanted: string | undefined,
  options: ReaderOptions,
): Promise<{ read: Reader; sheet: string }> {
  const titles: string[] = [];
  const tables: Table[] = [];
  for await (const sheet of sheetsOf(file, options)) {
    titles.push(sheet.title);
    if (wanted === undefined ? sheet.isHidden : sheet.title.toLowerCase() !== wanted.toLowerCase()) continue;
    const table = await tableIn(sheet, options);
    if (table) tables.push(table);
  }
  const refusal = (problem: string, choices: string[]) => {
    const fix = `name one of ${choices.map(describe).join(', ')}, as in ${shellWord(`${file.name}:${choices[0]}`)}`;
    return new CoppiceError('INVALID_INPUT', `${file.name} has ${problem}; ${fix}`);
  };
  if (tables.length === 0 && (wanted !== undefined || titles.length > 1))
    throw refusal(
      wanted === undefined ? 'no rows in a visible sheet' : `no rows in a sheet called ${describe(wanted)}`,
      titles,
    );
  if (tables.length === 0) return { read: async function* () {}, sheet: '' };

  // A sheet of notes names no column that we know.
  const known = tables.filter(({ hasRoles }) => hasRoles);
  const candidates = known.length > 0 ? known : tables;
  if (candidates.length > 1)
    throw refusal(
      'several sheets',
      candidates.map(({ title }) => title),
    );
  const [table] = candidates;
  checkHeader(`${file.name}:${table.title}, row ${table.headerRow}`, table.header, table.hasRoles);
  if (tables.length > 1)
    options.onWarning?.(`of the sheets of ${file.name}, only ${describe(table.title)} is read`);
  return { read: () => readTable(file, table, options), sheet: table.title };
}

async function tableIn({ title, rows }: Sheet, { map }: ReaderOptions): Promise<Table | undefined> {
  const first: SheetRow[] = [];
  let size = 0;
  for await (const batch of rows()) {
    for (const row of batch) {
      first.push(row);
      size += sizeOf(row.cells);
    }
    if (first.length >= RECORDS_LOOKED_AT || size > HEAD_CHARS) break;
  }
  first.splice(RECORDS_LOOKED_AT);
  // The gap under a note helps to tell it from the header.
  const spaced = first.flatMap((row, i) =>
    i > 0 && row.number > first[i - 1].number + 1 ? [undefined, row] : row,
  );
  const width = Math.max(1, ...first.map(({ cells }) => cells.length));
  const records = spaced.map((row) => padded(row?.cells ?? [], width));
  const found = headerIn(records, 0, map);
  if (!found) return undefined;
  const headerRow = (spaced[found.headerAt] as SheetRow).number;
  return { title, header: found.header.map(nameIn), headerRow, hasRoles: found.roles > 0 };
}

async function* readTable(
  file: InputFile,
  table: Table,
  options: ReaderOptions,
): AsyncGenerator<SourceRecord[]> {
  const placeOf = (row: number) => `${file.name}:${table.title}, row ${row}`;
  // Numbers are stored with a point in every language.
  const makerOf = (header: string[]) =>
    rowMaker(
      placeOf(table.headerRow),
      { header, isRectangular: true, parsing: { delimiter: ',' } },
      { ...options, decimalMark: 'point' },
    );
  const isHeader = headerMatcher(table.header);
  const isShown = table.header.map((name) =>
    /^(prompt|answer|completion)$/.test(roleOf(name, options.map) ?? ''),
  );
  let width = table.header.length;
  let toRow = makerOf(table.header);

  function recordOf({ number, cells: given, percentages, uncalculated }: SheetRow): SourceRecord | [] {
    const where = placeOf(number);
    if (number <= table.headerRow) return [];
    if (uncalculated) {
      const fix = 'open the workbook in a spreadsheet and save it, or store the cell as text';
      return { where, problem: `the formula in cell ${uncalculated} has no saved value; ${fix}` };
    }
    if (given.length > width) {
      width = 2 * given.length;
      toRow = makerOf(padded(table.header, width));
    }
    const cells = padded(given, width);
    if (!cells.some(isFilled) || isHeader(cells, where)) return [];
    if (sizeOf(cells) > options.maxRowBytes) return { where, problem: tooLarge(options.maxRowBytes) };
    for (const at of percentages) if (isShown[at]) cells[at] = `${shown(100 * Number(cells[at]))}%`;
    const row = toRow(cells);
    return typeof row === 'string' ? { where, problem: row } : { where, row };
  }

  for await (const { title, rows } of sheetsOf(file, options)) {
    if (title === table.title) for await (const batch of rows()) yield batch.flatMap(recordOf);
  }
}

function sizeOf(cells: string[]): number {
  return cells.reduce((sum, cell) => sum + cell.length, 0);
}

function padded(cells: string[], width: number): string[] {
  return Array.from({ length: width }, (_, i) => cells[i] ?? '');
}

/** A sheet can be read until the iteration ends. */
async function* sheetsOf(input: InputFile, options: ReaderOptions): AsyncGenerator<Sheet> {
  const file = await SeekableFile.open(input);
  const fault = (cause: unknown) => unsound(file.name, '.xlsx', cause);
  try {
    const archive = await Archive.open(file, options);
    const root = archive.parts.has('_rels/.rels') ? await relationsOf(archive, '') : [];
    const path = root.find(({ type }) => type === 'officeDocument')?.path;
    const tags = path?.endsWith('.xml') && !path.startsWith('word/') ? await archive.tagsOf(path) : [];
    if (!path || tags[0]?.tag !== 'workbook') {
      const paths = [...archive.parts.keys()];
      const other = OTHER_ARCHIVES.find(([pattern]) => paths.some((each) => pattern.test(each)));
      throw unreadable(file.name, `it is ${other?.[1] ?? 'a zip archive; unpack it'}`);
    }
    const relations = await relationsOf(archive, path);
    const [strings, styles] = ['sharedStrings', 'styles'].map((wanted) =>
      relations.find(({ type }) => type === wanted),
    );
    const isOn = (name: string) => tags.some((tag) => tag[name] === '1' || tag[name] === 'true');
    const shared: Shared = {
      strings: strings ? await stringsIn(archive, strings.path) : [],
      formats: styles ? await formatsIn(archive, styles.path) : [],
      countsFrom1904: isOn('date1904'),
      isUncalculated: isOn('fullCalcOnLoad'),
    };
    const byId = new Map(relations.map((relation) => [relation.id, relation]));
    for (const { tag, name: title = '', state = 'visible', ...rest } of tags) {
      const part = byId.get(Object.entries(rest).find(([key]) => key.endsWith(':id'))?.[1] ?? '');
      if (tag !== 'sheet' || part?.type !== 'worksheet') continue; // a chart may be a sheet too
      yield {
        title,
        isHidden: state !== 'visible',
        async *rows() {
          try {
            yield* rowsIn(archive, part.path, `${file.name}:${title}`, shared);
          } catch (cause) {
            throw fault(cause);
          }
        },
      };
    }
  } catch (cause) {
    throw fault(cause);
  } finally {
    await file.close();
  }
}

/** The parts that the one at `path` refers to. */
async function relationsOf(archive: Archive, path: string) {
  const { dir, base } = posix.parse(path);
  const tags = await archive.tagsOf(posix.join(dir, '_rels', `${base}.rels`));
  return tags.map(({ Id: id, Type = '', Target = '' }) => ({
    id,
    type: posix.basename(Type),
    path: posix.resolve('/', dir, Target).slice(1),
  }));
}
