// Runs inside QuickJS, from its source text: it may use nothing from outside itself.

export type Inspect = (value: unknown) => string;

/** Shows a value as Node's console does, but always on one line. */
export function makeInspect(): Inspect {
  const wrap = (open: string, items: string[], close: string) =>
    items.length > 0 ? `${open} ${items.join(', ')} ${close}` : open + close;

  function inspect(value: unknown, parents: unknown[]): string {
    if (typeof value === 'string') return `'${JSON.stringify(value).slice(1, -1).replaceAll('\\"', '"')}'`;
    if (typeof value === 'bigint') return `${value}n`;
    if (typeof value === 'function') return `[Function: ${value.name || '(anonymous)'}]`;
    if (typeof value !== 'object' || value === null) return Object.is(value, -0) ? '-0' : String(value);
    if (value instanceof Error || value instanceof RegExp) return String(value);
    if (value instanceof Date) return value.toJSON();
    if (parents.includes(value)) return '[Circular]';
    const inner = (item: unknown) => inspect(item, [...parents, value]);
    if (Array.isArray(value)) return wrap('[', Array.from(value, inner), ']');
    if (value instanceof Set) return wrap(`Set(${value.size}) {`, Array.from(value, inner), '}');
    if (value instanceof Map) {
      const entries = Array.from(value, ([key, item]) => `${inner(key)} => ${inner(item)}`);
      return wrap(`Map(${value.size}) {`, entries, '}');
    }
    const kind = value.constructor?.name ?? 'Object';
    if (ArrayBuffer.isView(value)) {
      const items = Object.values(value).map(inner);
      return wrap(`${kind}(${items.length}) [`, items, ']');
    }
    const fields = Object.entries(value).map(
      ([key, item]) => `${/^[A-Za-z_]\w*$/.test(key) ? key : inner(key)}: ${inner(item)}`,
    );
    return wrap(kind === 'Object' ? '{' : `${kind} {`, fields, '}');
  }
  return (value) => inspect(value, []);
}
