// What may stand beside a number without changing it.

const WORDS = /^(?:(?: |(?=\p{L}{2}))\p{L}[\p{L} /'-]*)? ?\.?$/u;
/** Latin letters that touch a number are factors, as in 4ab, unless they are one of these. */
const ABBREVIATION =
  /^(?:[kcdm]m|[km]g|ml|[kmgt]b|k?hz|kwh?|[mk]ph|in|ft|yd|mi|oz|lbs?|ms|(?:sec|min|hr|yr)s?|deg|[ap]m|st|nd|rd|th)\b/i;
const VARIABLES = /^ ?(?:[abnxyz]{1,3}|[eikqrR]) ?\.?$/;
const FACTORS = 'pi|hundred(?:th)?s?|thousand(?:th)?s?|(?:[mb]|tr)illions?|factorial';
const CHANGES_THE_VALUE = new RegExp(
  String.raw`\b(?:${FACTORS}|or|not|maybe|plus|minus|at (?:least|most))\b`,
  'i',
);
const SCALED = new RegExp(
  String.raw`^(?:[ -]?(?:${FACTORS})\b| and a half\b| (?:squared|cubed)\b(?! \w)|k\b)`,
  'i',
);
const OPERATOR = String.raw`[-+*×·÷±]|\\(?:times|cdot|div|pm)| (?:x|plus|minus|times|over|(?:divided|multiplied) by) `;
const CONTINUED = new RegExp(
  String.raw`^(?: ?(?:${OPERATOR}) ?[({]?[\d\\]|(?: to |:| : | )\d| to the power\b|[abnxyz]{1,3}\b)`,
);

/** Whether all that follows a number is a unit, or nothing. */
export function isUnit(text: string): boolean {
  if (!WORDS.test(text) || VARIABLES.test(text) || CHANGES_THE_VALUE.test(text)) return false;
  return !/^[a-z]/i.test(text) || ABBREVIATION.test(text);
}

/** Whether the words after a number make it another: 5 million, 5 pi, 5 squared. */
export function isScaled(text: string): boolean {
  return SCALED.test(text);
}

/** Whether prose goes on from a number as an expression, a ratio or a range does: 7 + 5, 4ab, 3:4, 3 to 5. */
export function continuesNumber(text: string): boolean {
  return isScaled(text) || CONTINUED.test(text);
}

/** Whether a number has a sign that stands apart, as in "- 5", or opens a tuple, as in "(3, 4)". */
export function leadsIntoNumber(before: string, after: string): boolean {
  if (/(?:(?:^|[=(]) ?- |\bminus )$/i.test(before)) return true;
  return /(?:[([]|\\\{) ?$/.test(before) && !/^[^,;]*[)\]}]/.test(after);
}
