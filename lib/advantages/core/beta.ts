/** Stirling's series, which is good to 1e-12 once the recurrence has raised the argument to 20. */
function logGamma(x: number): number {
  if (x < 20) return logGamma(x + 1) - Math.log(x);
  const correction = 1 / (12 * x) - 1 / (360 * x ** 3) + 1 / (1260 * x ** 5);
  return (x - 0.5) * Math.log(x) - x + 0.5 * Math.log(2 * Math.PI) + correction;
}

/** The density of Beta(a, b), for arguments strictly between 0 and 1. */
export function betaDensity(a: number, b: number): (x: number) => number {
  const logNormalizer = logGamma(a + b) - logGamma(a) - logGamma(b);
  return (x) => Math.exp(logNormalizer + (a - 1) * Math.log(x) + (b - 1) * Math.log1p(-x));
}
