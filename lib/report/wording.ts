// Numbers and users' values as text. The browser's script uses this too.

export function clipped(text: string, length: number): string {
  if (text.length <= length) return text;
  return `${text.slice(0, length).replace(/[\ud800-\udbff]$/, '')}…`;
}

export function textOf(value: unknown): string {
  return typeof value === 'string' ? value : (JSON.stringify(value) ?? '');
}

/** Three significant digits, or as many as its whole part has. */
export function decimal(value: number): string {
  return withDigits(value, 1);
}

/** The same with trailing zeros, so that a column lines up. */
export function padded(value: number): string {
  return withDigits(value, value === 0 ? 1 : 3);
}

function withDigits(value: number, minimumSignificantDigits: number): string {
  const size = Math.abs(value);
  if (size !== 0 && (size < 1e-4 || size >= 1e12)) return value.toExponential(1);
  const digits =
    size >= 1000 ? { maximumFractionDigits: 0 } : { minimumSignificantDigits, maximumSignificantDigits: 3 };
  return (value + 0).toLocaleString('en-US', digits);
}

export function signed(value: number, format: (size: number) => string = decimal): string {
  return `${value > 0 ? '+' : ''}${format(value)}`;
}
