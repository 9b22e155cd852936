/** As vLLM writes it. JSON has no infinity, and JSON.stringify would write null. */
const MINUS_INFINITY = -9999;

export function float(value: number): number {
  return Number.isFinite(value) ? value : MINUS_INFINITY;
}

export function floats(values: Float32Array): number[] {
  return Array.from(values, float);
}
