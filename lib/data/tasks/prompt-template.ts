import { invalid } from '../../core/errors.js';
import { badInput, type Row } from '../../text/record.js';
import { cellNamed, columnList, hasColumn } from '../columns.js';

const NAME = String.raw`\s*([\p{L}_][\p{L}\p{N}_. -]*?)\s*`;
const DOUBLE = new RegExp(String.raw`\{\{${NAME}\}\}`, 'gu');
/** The first branch passes over LaTeX, so that \boxed{answer} does not give the answer away. */
const SINGLE = new RegExp(String.raw`\\[a-zA-Z]{2,}(?:\{[^{}]*\})+|\{${NAME}\}`, 'gu');

/** `prompt` is the text of the row's own prompt, which {prompt} stands for whatever its column is called. */
export interface Template {
  fill(row: Row, prompt: string | undefined): string;
  /** Those that it names, down to the first dot. */
  columns: string[];
}

/** Columns are written {name}. In a template that uses {{name}}, single braces are plain text. */
export function compileTemplate(text: string): Template {
  const pattern = text.search(DOUBLE) >= 0 ? DOUBLE : SINGLE;
  const columns = [...text.matchAll(pattern)].flatMap(([, name]) => name?.split('.')[0] ?? []);
  if (columns.length === 0)
    throw invalid('`promptTemplate`', 'text that names a column, such as {question}', text);
  const fill: Template['fill'] = (row, prompt) =>
    text.replace(pattern, (whole, name: string | undefined) => {
      if (name === undefined) return whole;
      const value = (name === 'prompt' ? prompt : undefined) ?? cellNamed(row, name)?.value;
      if (value !== undefined) return typeof value === 'object' ? JSON.stringify(value) : String(value);
      if (hasColumn(row, name)) return '';
      const hint = pattern === SINGLE ? '; to keep braces as text, write the columns as {{name}}' : '';
      throw badInput(
        `\`promptTemplate\`: expected a column for ${whole}, got the columns ${columnList(row)}${hint}`,
      );
    });
  return { fill, columns };
}
