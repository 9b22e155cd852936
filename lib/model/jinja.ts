// Jinja as transformers runs it.
import { Template } from '@huggingface/jinja';
import { strftime, wallClock } from './strftime.js';

/** `strftime_now` formats `now` in UTC; without it, the local time. */
export type Render = (variables: Record<string, unknown>, now?: Date) => string;

const RESPELL = '__python_numbers';
const STRFTIME = '__strftime_now';

export function compile(source: string): Render {
  const template = new Template(source.replace(/\r\n?/g, '\n')); // Jinja normalises line ends
  rewrite(template.parsed);
  return (variables, now = wallClock()) =>
    template.render({
      ...variables,
      [RESPELL]: pythonNumbers,
      [STRFTIME]: (format: string) => strftime(format, now),
    });
}

interface SyntaxNode {
  type?: string;
  value?: unknown;
  filter?: { value?: string; callee?: { value?: string } };
}

/**
 * Turns `x | tojson` into `RESPELL(x | tojson)` and `strftime_now` into `STRFTIME`, since the library takes no
 * custom filters and lets no global be replaced.
 */
function rewrite(node: unknown): unknown {
  if (typeof node !== 'object' || node === null) return node;
  if (node instanceof Map) return new Map([...node].map(([key, value]) => [key, rewrite(value)]));
  for (const [key, child] of Object.entries(node)) Reflect.set(node, key, rewrite(child));
  const { type, value, filter } = node as SyntaxNode;
  if (type === 'Identifier' && value === 'strftime_now') return { type, value: STRFTIME };
  if (type !== 'FilterExpression' || (filter?.callee ?? filter)?.value !== 'tojson') return node;
  return { type: 'CallExpression', callee: { type: 'Identifier', value: RESPELL }, args: [node] };
}

/** Below 1e-4, Python writes an exponent of two digits: 2e-05 where JavaScript has 0.00002. */
function pythonNumbers(json: string): string {
  return json.replace(/"[^"\\]*(?:\\.[^"\\]*)*"|(\d[\d.e+-]*)/g, (match, digits?: string) => {
    const value = Number(digits);
    return value > 0 && value < 1e-4 ? value.toExponential().replace(/e-(\d)$/, 'e-0$1') : match;
  });
}
