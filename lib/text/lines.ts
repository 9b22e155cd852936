// Lines of text. Neither readline nor split2 can report a line that is too long and go on after it.
type Texts = AsyncIterable<string> | Iterable<string>;

export const LINE_BREAK = /\r\n?|\n/;

/** Whether the text takes more than `maxBytes` as UTF-8. */
export function exceeds(text: string, maxBytes: number): boolean {
  return 3 * text.length > maxBytes && Buffer.byteLength(text) > maxBytes;
}

/** Splits at LF, CRLF or CR. A line beyond `maxBytes` comes as null, before its end is read. */
export async function* splitLines(texts: Texts, maxBytes = Infinity): AsyncGenerator<string | null> {
  for await (const lines of lineBatches(texts, maxBytes)) yield* lines;
}

/** The same, with the lines that end in one piece of text together. */
export async function* lineBatches(texts: Texts, maxBytes: number): AsyncGenerator<(string | null)[]> {
  const limited = (line: string) => (exceeds(line, maxBytes) ? null : line);
  let line: string | null = ''; // null once it has been reported
  let afterCr = false;
  for await (const text of texts) {
    const lines: (string | null)[] = [];
    const pieces = text
      .slice(afterCr && text[0] === '\n' ? 1 : 0)
      .split(text.includes('\r') ? LINE_BREAK : '\n');
    if (text !== '') afterCr = text.endsWith('\r');
    for (const [i, piece] of pieces.entries()) {
      if (i > 0 && line !== null) lines.push(limited(line));
      if (i > 0) line = '';
      if (line === null) continue;
      line += piece;
      if (line.length <= maxBytes) continue;
      line = null;
      lines.push(null);
    }
    yield lines;
  }
  if (line) yield [limited(line)];
}
