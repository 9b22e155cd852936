/** Copies plain data all the way down. Anything else, such as a connection or a function, stays itself. */
export function copyData<T>(value: T, copies = new Map<unknown, unknown>()): T {
  if (typeof value !== 'object' || value === null) return value;
  if (copies.has(value)) return copies.get(value) as T;
  const noted = <Copy>(copy: Copy): Copy => {
    copies.set(value, copy);
    return copy;
  };
  const inner = (item: unknown) => copyData(item, copies);

  if (Buffer.isBuffer(value)) return noted(Buffer.from(value)) as T;
  if (ArrayBuffer.isView(value) || value instanceof Date) return noted(structuredClone(value));
  const prototype = Object.getPrototypeOf(value);
  if (prototype === Map.prototype) {
    const copy = noted(new Map());
    for (const [key, item] of value as unknown as Map<unknown, unknown>) copy.set(inner(key), inner(item));
    return copy as T;
  }
  if (prototype === Set.prototype) {
    const copy = noted(new Set());
    for (const item of value as unknown as Set<unknown>) copy.add(inner(item));
    return copy as T;
  }
  if (!Array.isArray(value) && prototype !== Object.prototype && prototype !== null) return value;
  const copy = noted(Array.isArray(value) ? [...value] : { ...value }) as Record<string, unknown>;
  for (const key of Object.keys(copy)) copy[key] = inner(copy[key]);
  return copy as T;
}
