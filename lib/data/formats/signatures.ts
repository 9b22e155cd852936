// What a file is, by its first bytes.
import { markedEncoding } from '../../text/decode.js';

export const FORMATS_READ = 'JSON Lines, JSON, CSV, TSV, Parquet, Arrow or .xlsx';

/** Over bytes read as Latin-1. */
const startsWith = (...patterns: string[]) => new RegExp(`^(${patterns.join('|')})`, 's');

export const BINARY_FORMATS = {
  parquet: startsWith('PAR1'),
  arrow: startsWith('ARROW1\0\0', '\xff{4}'),
  xlsx: startsWith('PK\x03\x04'), // any zip archive
};

const CONVERT = `convert it to ${FORMATS_READ}`;
const pipeIn = (command: string) => `pipe it in with ${command} FILE | coppice ... --data -`;

/** Formats of data and models that file-type cannot name. */
const OTHER_FORMATS: readonly [signature: RegExp, description: string][] = [
  [
    startsWith('\xd0\xcf\x11\xe0'),
    'a spreadsheet in the old format (.xls) or with a password; save it as .xlsx',
  ],
  [startsWith('\x89HDF\r\n'), `an HDF5 file; ${CONVERT}, with h5py or pandas.read_hdf()`],
  [startsWith('MATLAB (5.0|7.3) MAT'), `a MATLAB file; ${CONVERT}`],
  [startsWith('CDF[\x01\x02]'), `a NetCDF file; ${CONVERT}`],
  [startsWith('\x93NUMPY'), `a NumPy array (.npy); ${CONVERT}`],
  [startsWith('\x80[\x02-\x05]'), `a Python pickle; ${CONVERT}`],
  [startsWith('X\n\0{3}', 'RDX[23]\nX\n'), `an R data file; ${CONVERT}`],
  [startsWith('<stata_dta>'), `a Stata file; ${CONVERT}`],
  [startsWith('.{8}DUCK.\0\0'), 'a DuckDB database; copy a table to Parquet'],
  [startsWith('ORC([\0-\x08]|.{0,260}\0)'), `an ORC file; ${CONVERT}`],
  [startsWith('FEA1\0'), 'a Feather file of version 1; write it again with a current pyarrow'],
  [startsWith('PARE[\x15\0]'), 'an encrypted Parquet file; write it without encryption'],
  [startsWith('.{4}\0{4}\\{"'), 'a safetensors file, which holds tensors and no rows'],
  [startsWith('GGUF.\0{3}'), 'a GGUF file, which holds a model and no rows'],
  [startsWith('\xff\xfe\0\0', '\0\0\xfe\xff'), 'encoded as UTF-32; save it as UTF-8'],
  [startsWith('version https://git-lfs'), 'a Git LFS pointer; fetch its content with git lfs pull'],
];

/** By file-type's extension, where there is more to say than the type. */
const ADVICE: Record<string, string> = {
  sqlite: 'an SQLite database; export a table as CSV, with sqlite3 -header -csv',
  tar: 'a tar archive; unpack it',
  '7z': 'a 7z archive; unpack it',
  rar: 'a RAR archive; unpack it',
  xz: `compressed with xz; ${pipeIn('xzcat')}`,
  bz2: `compressed with bzip2; ${pipeIn('bzcat')}`,
  lz4: `compressed with LZ4; ${pipeIn('lz4cat')}`,
};

/** What a file that holds no text is, and what to do about it. Undefined for one that may be text. */
export async function describeBinary(head: Buffer, encoding?: string): Promise<string | undefined> {
  const bytes = head.toString('latin1');
  const known = OTHER_FORMATS.find(([signature]) => signature.test(bytes));
  if (known) return known[1];
  // Only control bytes call for file-type, which would take a header such as 'BMI' for a bitmap's.
  if (/^utf-16/.test(markedEncoding(head, encoding)) || !head.some((byte) => byte < 9)) return undefined;

  const type = await (await import('file-type')).fileTypeFromBuffer(head).catch(() => undefined);
  if (type) return ADVICE[type.ext] ?? `a .${type.ext} file (${type.mime}); expected ${FORMATS_READ}`;
  // A stray zero byte in a row of JSON, or in a later row of a table, is that row's fault.
  const hasZeros = /^[^\n]*\0/.test(bytes) || bytes.slice(0, 1024).split('\0').length > 8;
  if (!hasZeros || /^\s*\{\s*"/.test(bytes)) return undefined;
  return (
    'binary data, or UTF-16 without a byte-order mark, which needs `encoding: utf-16le` or `encoding: utf-16be`; ' +
    `expected ${FORMATS_READ}`
  );
}
