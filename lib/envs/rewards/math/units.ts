// Which unit some words name, how two units compare, and what may stand beside a number without changing it.

/** The exponent of each base unit, and of TEN for the prefixes. Empty for things that are counted, such as apples. */
export type Unit = ReadonlyMap<string, number>;

const TEN = '10';

/** Between commas, a unit's names, then what it is made of, unless it is a base unit. Names also take a plural s. */
const METRIC = [
  'm meter metre 米, g gram gramme 克, s sec second 秒, A amp ampere, K kelvin, mol mole, B byte, bit',
  'cal calorie, eV electronvolt, pc parsec, Bq becquerel, Gy gray, Sv sievert',
  'L l liter litre 升 = dm^3, Hz hertz = s^-1',
  'N newton = kg m/s^2, Pa pascal = N/m^2, J joule = N m, W watt = J/s, Wh = W h',
  'V volt = W/A, Ω ohm = V/A, Wb weber = V s, T tesla = Wb/m^2, H henry = Wb/A',
  'C coulomb celsius centigrade, F farad fahrenheit', // each letter has two meanings
];
/** By what they measure. These take no prefix. */
const OTHERS = {
  time: 'min minute 分钟, h hr hour 小时, day 天, week wk, month, year yr 年, am, pm',
  length: 'in inch inches, ft foot feet, yd yard, mi mile, Å angstrom, au, ly, 公里 = km',
  area: 'acre, ha hectare',
  volume: 'gal gallon, qt quart, pint, cup, tbsp tablespoon, tsp teaspoon, cc = cm^3',
  mass: 'oz ounce, lb pound £, ton tonne 吨, kilo 公斤 = kg',
  speed: 'knot, mph = mi/h, kph kmh kmph = km/h, rpm = rev/min',
  angle: 'rev revolution, rad radian, ° deg degree 度, arcsec, arcmin',
  physics: 'atm atmosphere, psi, torr mmHg, erg, dyn dyne, gauss, hp horsepower, btu',
  ratio: '% percent percentage, dB decibel',
  money: '¤ dollar usd, ¢ cent penny pennies, € euro, ¥ yen yuan 元, ₹ rupee',
};
const PREFIXES: [names: string, power: number][] = [
  ['p pico', -12],
  ['n nano', -9],
  ['μ micro', -6],
  ['m milli 毫', -3],
  ['c centi 厘', -2],
  ['d deci', -1],
  ['k kilo 千', 3],
  ['M mega', 6],
  ['G giga', 9],
  ['T tera', 12],
];
const MONEY = ['¤', '¢', '€', '¥', '₹'];
const CALENDAR = ['day', 'week', 'month', 'year'];

function byName(lines: string[]): Map<string, string> {
  const entries = lines.flatMap((line) => line.split(', ')).map((entry) => entry.split(' = '));
  return new Map(
    entries.flatMap(([names, parts = names.split(' ')[0]]) => names.split(' ').map((name) => [name, parts])),
  );
}
const [metric, known] = [byName(METRIC), byName([...METRIC, ...Object.values(OTHERS)])];
const isSymbol = (name: string) => /^(?:[a-zA-ZμΩ]{1,2}|mol|cal)$/.test(name);

function lookUp(name: string): Unit | undefined {
  const parts = known.get(name);
  if (parts !== undefined) return known.get(parts) === parts ? new Map([[parts, 1]]) : parseUnit(parts);
  for (const [names, power] of PREFIXES) {
    for (const prefix of names.split(' ').filter((each) => name.startsWith(each))) {
      const rest = name.slice(prefix.length);
      const unit = metric.has(rest) && isSymbol(prefix) === isSymbol(rest) ? lookUp(rest) : undefined;
      if (unit) return new Map([...unit, [TEN, (unit.get(TEN) ?? 0) + power]]);
    }
  }
  return undefined;
}

/** Letter case tells symbols apart, as in mW and MW, but KM and Miles are understood. */
function unitNamed(name: string): Unit | undefined {
  if (name.length === 1) return lookUp(name);
  const lower = name.toLowerCase();
  return lookUp(name) ?? lookUp(lower) ?? (name.length > 2 ? lookUp(lower.replace(/s$/, '')) : undefined);
}

const WORD = /(\p{L}+|[^\s()·*.{}-])(?:\^ ?\{?(-?\d)\}?|([²³])| (squared|cubed)\b)?/gu;
const powerIn = (word: string) =>
  /^(?:²|sq|squared?|平方)$/.test(word) ? 2 : /^(?:³|cu|cubic|cubed|立方)$/.test(word) ? 3 : 1;
const PER = /^(?:\/|per|an?|each|every)$/;

/**
 * The unit that a text begins with. In running text, a word that is no unit ends it. Where all of the text is
 * known to be the unit, such words are passed over.
 */
export function parseUnit(text: string, isAllUnit = false): Unit | undefined {
  const sentence = text.slice(0, 80).split(/\n|(?<!\b(?:sq|cu|[ap]))\.(?: |$)/, 1)[0];
  const words = sentence
    .replace(/\b(?:in|A) (?=\p{L}{2})(?!per)/gu, 'prose ')
    .replace(/平方|立方/g, '$& ')
    .replace(/\b([ap])\.m/gi, '$1m');
  const unit = new Map<string, number>();
  let [sign, power, isCounted] = [1, 1, false];
  for (const [, word, exponent, ...after] of words.matchAll(WORD)) {
    const named = unitNamed(word);
    if (named) {
      const times = sign * power * Number(exponent ?? powerIn(after.join('')));
      // "$5 dollars" says it twice.
      const isEcho = [...MONEY, '°', '%'].some((base) => named.has(base) && unit.has(base));
      for (const [base, each] of isEcho ? [] : named) unit.set(base, (unit.get(base) ?? 0) + each * times);
      power = 1;
    } else if (PER.test(word)) sign = -1;
    else if (powerIn(word) > 1) power = powerIn(word);
    else if (!isAllUnit || unit.size > 0) break;
    else isCounted ||= /^(?!units|times|less)[a-z]{3,}s$/i.test(word);
  }
  if (unit.size === 0 && !isCounted) return undefined;
  if (['C', 'F', 'K'].some((scale) => unit.has(scale))) unit.delete('°');
  return new Map([...unit].filter(([, exponent]) => exponent !== 0));
}

const isSameUnit = (a: Unit, b: Unit) => a.size === b.size && [...a].every(([base, n]) => b.get(base) === n);

/** People say "$18" for "$18 an hour", "3 hours" for "3 hours a day" and "20°" for "20 °C". */
function isShortFor(short: Unit, full: Unit): boolean {
  if (short.size === 1 && short.has('°')) return full.size === 1 && (full.has('C') || full.has('F'));
  if (MONEY.some((base) => full.has(base))) {
    return isSameUnit(short, new Map([...full].filter(([base]) => MONEY.includes(base))));
  }
  return isSameUnit(short, new Map([...full].filter(([base, n]) => n > 0 || !CALENDAR.includes(base))));
}

/** Units that are a whole number of a smaller one. */
const MULTIPLES: Record<string, [count: bigint, of: string]> = {
  min: [60n, 's'],
  h: [60n, 'min'],
  day: [24n, 'h'],
  week: [7n, 'day'],
  year: [12n, 'month'],
  ft: [12n, 'in'],
  yd: [3n, 'ft'],
  mi: [1760n, 'yd'],
  lb: [16n, 'oz'],
  '¤': [100n, '¢'],
  [TEN]: [10n, ''],
};

/** How many of `b` make one `a`, if they measure the same thing. */
export function conversionFactor(a: Unit, b: Unit): [top: bigint, bottom: bigint] | undefined {
  const left = new Map<string, number>();
  let [top, bottom] = [1n, 1n];
  function take(base: string, exponent: number): void {
    const [count, smaller] = MULTIPLES[base] ?? [];
    if (count === undefined) left.set(base, (left.get(base) ?? 0) + exponent);
    else if (exponent > 0) top *= count ** BigInt(exponent);
    else bottom *= count ** BigInt(-exponent);
    if (smaller) take(smaller, exponent);
  }
  for (const [base, exponent] of a) take(base, exponent);
  for (const [base, exponent] of b) take(base, -exponent);
  return [...left.values()].every((exponent) => exponent === 0) ? [top, bottom] : undefined;
}

/** An answer without a unit agrees with any. */
export function unitsAgree(a: Unit | undefined, b: Unit | undefined): boolean {
  return !a || !b || isSameUnit(a, b) || isShortFor(a, b) || isShortFor(b, a);
}

const WORDS =
  /^(?:°(?:[CF]\b)?| [€£¥₹]|¢)?(?:(?: |(?=\p{L}{2}|\p{sc=Han}|m\/s|\/\p{L}{3}))[\p{L}/][\p{L}²³ /'-]*)? ?\.?$/u;
/** Latin letters that touch a number are factors, as in 4ab, unless they are one of these. */
const ABBREVIATION =
  /^(?:[kcdm]m|[km]g|ml|[kmgt]b|k?hz|kwh?|[mk]ph|in|ft|yd|mi|oz|lbs?|ms|(?:sec|min|hr|yr)s?|deg|[ap]m|st|nd|rd|th|m\/s)\b/i;
const SYMBOLS = /^(?:[a-zα-ω]{1,2}|[abcnxyz]{3}|[b-df-hj-np-tv-xz]{3})$/iu;
const FACTORS = 'pi|hundred(?:th)?s?|thousand(?:th)?s?|(?:[mb]|tr)illions?|factorial|dozen';
const DOUBTS =
  'n?or|not?|never|isn|cannot|guess|wrong|incorrect|false|maybe|perhaps|possibly|if|unless|but|except|too|at (?:least|most)';
const NUMERALS = 'two|three|four|five|six|seven|eight|nine|ten';
const OPERATIONS = `plus|minus|negative|divided|multiplied|doubled|halved|root of|power|and a half|(?:times|than) (?:${NUMERALS})|than(?! \\w)`;
const CHANGES_THE_VALUE = new RegExp(
  String.raw`\b(?:${FACTORS}|${DOUBTS}|${OPERATIONS})\b|^ (?:squared|cubed)$|[万亿或不错]`,
  'i',
);
const SCALED = new RegExp(
  String.raw`^(?:[ -]?(?:${FACTORS})\b| and a half\b| (?:squared|cubed)\b(?! \w)|k\b)`,
  'i',
);
const OPERATOR = String.raw`[-+*×·÷±]|\\(?:times|cdot|div|pm)| (?:x|plus|minus|times|over|(?:divided|multiplied) by) `;
const CONTINUED = new RegExp(
  String.raw`^(?: ?(?:${OPERATOR}) ?[({]?[\d\\]|(?: to |:| : | )\d| to the power\b| [a-ln-rt-z][(^²³])`,
);

/** Whether words that are set as text leave the number before them as it is. */
export function keepsTheValue(words: string): boolean {
  return !CHANGES_THE_VALUE.test(words) && !/^ ?(?:[abnxyz]{1,3}|[eikqrR])$/.test(words);
}

/** Whether all that follows a number is a unit, or nothing. The letters of "3 t" and "2 m g h" are variables. */
export function isUnit(text: string): boolean {
  if (!WORDS.test(text) || !keepsTheValue(text)) return false;
  if (/^[a-z]/i.test(text)) return ABBREVIATION.test(text);
  const words = text.match(/\p{L}+/gu) ?? [];
  if (!words.every((word) => SYMBOLS.test(word)) || /^ (?:st|nd|rd|th)$/.test(text)) return true;
  return words.every(unitNamed) && !/ [a-z] [a-z]\b/.test(text);
}

/** Whether letters multiply the number before them, as in 3t and 2e^x. */
export function hasFactor(after: string): boolean {
  return (
    /^[a-z]/i.test(after) && !ABBREVIATION.test(after) && !/^(?:[mgshlL]|[a-z]{4,})\b(?![(^])/.test(after)
  );
}

/** Whether the words after a number make it another: 5 million, 5 pi, 5 squared. */
export function isScaled(text: string): boolean {
  return SCALED.test(text);
}

/** Whether prose goes on from a number as an expression, a ratio or a range does: 7 + 5, 4ab, 3:4, 3 to 5. */
export function continuesNumber(text: string): boolean {
  return isScaled(text) || hasFactor(text) || CONTINUED.test(text);
}

/** Whether a number has a sign that stands apart, as in "- 5", or opens a tuple, as in "(3, 4)". */
export function leadsIntoNumber(before: string, after: string): boolean {
  if (/(?:(?:^|[=(]) ?- |\bminus )$/i.test(before)) return true;
  return /(?:[([]|\\\{) ?$/.test(before) && !/^[^,;]*[)\]}]/.test(after);
}
