// Lines of text. Neither readline nor split2 can report a line that is too long and go on after it.
type Texts = AsyncIterable<string> | Iterable<string>;

/** Whether the text takes more than `maxBytes` as UTF-8. */
export function exceeds(text: string, maxBytes: number): boolean {
  return 3 * text.length > maxBytes && Buffer.byteLength(text) > maxBytes;
}

/** Where the run of a sticky pattern that starts at `at` ends. Several times as fast as a loop over its characters. */
export function skip(run: RegExp, text: string, at: number): number {
  run.lastIndex = at;
  run.test(text);
  return run.lastIndex;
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
  for await (const piece of texts) {
    const lines: (string | null)[] = [];
    const text = piece.includes('\r') ? piece.replace(/\r\n?/g, '\n') : piece;
    for (let start = afterCr && piece[0] === '\n' ? 1 : 0; start < text.length; ) {
      const end = text.indexOf('\n', start);
      if (line !== null) line += text.slice(start, end < 0 ? undefined : end);
      if (end < 0) break;
      if (line !== null) lines.push(limited(line));
      line = '';
      start = end + 1;
    }
    if (line !== null && line.length > maxBytes) {
      line = null;
      lines.push(null);
    }
    if (piece !== '') afterCr = piece.endsWith('\r');
    yield lines;
  }
  if (line) yield [limited(line)];
}
