import { invalid, messageOf } from '../../core/errors.js';

/** Options are JSON data, so a regular expression comes as its source and flags. */
export function compilePattern(pattern: unknown, flags: unknown = ''): RegExp {
  if (typeof pattern !== 'string' || pattern === '') {
    throw invalid('pattern', 'the source of a regular expression, as a string', pattern);
  }
  // With g or y, a match would depend on the one before.
  if (typeof flags !== 'string' || !/^(?!.*(.).*\1)[imsu]*$/.test(flags)) {
    throw invalid('flags', "some of the letters 'imsu', each once", flags);
  }
  try {
    return new RegExp(pattern, flags);
  } catch (error) {
    throw invalid('pattern', `a regular expression (${messageOf(error)})`, pattern);
  }
}
