// Jinja as transformers runs it.
import { Template } from '@huggingface/jinja';

export type Render = (variables: Record<string, unknown>) => string;

const RESPELL = '__python_numbers';

export function compile(source: string): Render {
  const template = new Template(source.replace(/\r\n?/g, '\n')); // Jinja normalises line ends
  wrapToJson(template.parsed);
  return (variables) => template.render({ ...variables, [RESPELL]: pythonNumbers });
}

interface SyntaxNode {
  type?: string;
  filter?: { value?: string; callee?: { value?: string } };
}

/** Rewrites each `x | tojson` as `RESPELL(x | tojson)`, since the library takes no custom filters. */
function wrapToJson(node: unknown): unknown {
  if (typeof node !== 'object' || node === null) return node;
  if (node instanceof Map) return new Map([...node].map(([key, value]) => [key, wrapToJson(value)]));
  for (const [key, child] of Object.entries(node)) Reflect.set(node, key, wrapToJson(child));
  const { type, filter } = node as SyntaxNode;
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
