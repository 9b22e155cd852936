// The options that say where rows are, and how their files are read.
import * as s from '../../core/schema.js';
import type { ColumnMap } from '../columns.js';
import { INPUT_FORMATS } from '../formats/format.js';
import { FORMATS_READ } from '../formats/signatures.js';
import type { LocateOptions } from './data-files.js';
import { DataSource } from './source.js';

function encodingName(label: string): string {
  try {
    return new TextDecoder(label).encoding;
  } catch {
    return '';
  }
}

const encoding = s.pipe(
  s.string,
  s.transform(encodingName),
  s.check((name) => name !== '', 'an encoding such as windows-1252, macintosh, shift_jis or gbk'),
);

const delimiter = s.pipe(
  s.string,
  s.transform((text) => (text === 'tab' || text === '\\t' ? '\t' : text)),
  s.check((text) => /^[^"\r\n]$/u.test(text), "one character, or 'tab'"),
);

/** One path or several. */
export const paths = s.annotated(s.union([s.string, s.list(s.string)], 'a path, or a list of paths'), {
  argument: 'path',
  fromText: (path, earlier) => [earlier ?? [], path].flat(),
});

export const sourceFields = {
  data: s.described(
    paths,
    `${FORMATS_READ}, plain, gzip or zstd; a folder, a glob, a hub data set's id, or - for stdin; may be repeated`,
    { argument: 'path...' },
  ),
  inputFormat: s.option(s.oneOf(INPUT_FORMATS), 'of `data` (default: by its content)'),
  encoding: s.option(encoding, 'of text that is not Unicode, such as windows-1252'),
  delimiter: s.option(delimiter, "between the cells of a CSV file, or 'tab' (default: by its header)", {
    argument: 'character',
  }),
  decimalMark: s.option(s.oneOf(['comma', 'point']), 'of the numbers in a CSV file', { argument: 'mark' }),
  maxRowSize: s.option(s.size, 'the largest input row', { default: 2 ** 26, shown: '64M' }),
};

export type SourceFields = s.OutputOf<typeof sourceFields>;

/** The caller closes it. */
export function openSource(
  options: SourceFields & { map?: ColumnMap; skipBadRows?: boolean },
  locating: LocateOptions,
): Promise<DataSource> {
  return DataSource.open(options.data, { ...options, ...locating, maxRowBytes: options.maxRowSize });
}
