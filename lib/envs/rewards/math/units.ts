// What may follow a number without changing it.

const WORDS = /^(?:(?: |(?=\p{L}{2}))\p{L}[\p{L} /'-]*)? ?\.?$/u;
/** Latin letters that touch a number are factors, as in 4ab, unless they are one of these. */
const ABBREVIATION =
  /^(?:[kcdm]m|[km]g|ml|[kmgt]b|k?hz|kwh?|[mk]ph|in|ft|yd|mi|oz|lbs?|ms|(?:sec|min|hr|yr)s?|deg|[ap]m|st|nd|rd|th)\b/i;
const VARIABLES = /^ ?(?:[abnxyz]{1,3}|[eikqrR]) ?\.?$/;
const CHANGES_THE_VALUE = /\b(?:pi|hundred|thousand|[mb]illion|or|not|maybe|plus|minus|at (?:least|most))\b/i;

/** Whether all that follows a number is a unit, or nothing. */
export function isUnit(text: string): boolean {
  if (!WORDS.test(text) || VARIABLES.test(text) || CHANGES_THE_VALUE.test(text)) return false;
  return !/^[a-z]/i.test(text) || ABBREVIATION.test(text);
}

/** Whether prose goes on from a number as an expression or a range does: 7 + 5, 4ab, 3 to 5. */
export function continuesNumber(text: string): boolean {
  return /^(?:(?: ?[-+*×÷±] ?| to )\d|[abnxyz]{1,3}\b)/.test(text);
}
