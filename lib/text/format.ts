// Numbers, durations, sizes and users' values, as text for people. The report's browser script uses this too.

export type Format = (value: number) => string;

export function count(value: number): string {
  return Math.round(value).toLocaleString('en-US');
}

export function plural(value: number, noun: string): string {
  return `${count(value)} ${noun}${value === 1 ? '' : 's'}`;
}

/** Three significant digits, or as many as its whole part has. */
export function decimal(value: number): string {
  return withDigits(value, 1);
}

/** Like `decimal`, with trailing zeros, so that a column lines up. */
export function padded(value: number): string {
  return withDigits(value, value === 0 ? 1 : 3);
}

function withDigits(value: number, minimumSignificantDigits: number): string {
  const size = Math.abs(value);
  if (size !== 0 && (size < 1e-4 || size >= 1e12)) return value.toExponential(1);
  const digits =
    size >= 1000 ? { maximumFractionDigits: 0 } : { minimumSignificantDigits, maximumSignificantDigits: 3 };
  return (value + 0).toLocaleString('en-US', digits); // + 0 turns -0 into 0
}

export function signed(value: number, format: Format = decimal): string {
  return `${value > 0 ? '+' : ''}${format(value)}`;
}

export function percent(share: number): string {
  return `${(share * 100).toFixed(1)}%`;
}

export function bytes(value: number): string {
  if (value >= 2 ** 30) return `${(value / 2 ** 30).toFixed(1)} GiB`;
  return value >= 2 ** 20 ? `${count(value / 2 ** 20)} MiB` : `${count(value / 2 ** 10)} KiB`;
}

/** Of a job: whole seconds, minutes or hours. */
export function duration(seconds: number): string {
  if (seconds >= 5400) return `${(seconds / 3600).toFixed(1)} h`;
  return seconds >= 90 ? `${count(seconds / 60)} min` : `${count(seconds)} s`;
}

const TIME_UNITS = Object.entries({ s: 1, ms: 1e-3, µs: 1e-6 });

/** Of a measurement: three digits, from nanoseconds to seconds. */
export function preciseDuration(seconds: number): string {
  const [unit, size] = TIME_UNITS.find(([, size]) => seconds >= size) ?? ['ns', 1e-9];
  return `${padded(seconds / size)} ${unit}`;
}

/** A string as it is, and any other value as JSON. */
export function valueText(value: unknown): string {
  return typeof value === 'string' ? value : (JSON.stringify(value) ?? '');
}

/** Never cuts a surrogate pair. */
export function clipped(text: string, length: number): string {
  if (text.length <= length) return text;
  return `${text.slice(0, length).replace(/[\ud800-\udbff]$/, '')}…`;
}
