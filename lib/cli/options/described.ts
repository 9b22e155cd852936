import { Option } from 'commander';

/** An option whose default reads better in words than as JSON. */
export function described<T>(
  flags: string,
  help: string,
  parser: (text: string, earlier: T) => T,
  value: T,
  shown: string,
) {
  return new Option(flags, help).argParser(parser).default(value, shown);
}
