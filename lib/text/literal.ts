// JSON as Python writes it, and the Python literals that pandas leaves in the cells of a CSV file.

/**
 * JSON.parse, for what Python writes too. NaN, its missing value, becomes null. Infinity, and an integer too
 * large for a double, become strings.
 */
export function parseJson(text: string): unknown {
  if (!/\d{16}|NaN|Infinity/.test(text)) return JSON.parse(text);
  if (!/(?<![\d.])\d{16}|NaN|Infinity/.test(text)) return JSON.parse(text); // only long fractions
  let inString = false;
  const exact = text.replace(/\\.|"|NaN|-?Infinity|-?\d[\d.eE+-]*/g, (token) => {
    if (token === '"') inString = !inString;
    if (inString) return token;
    if (token === 'NaN') return 'null';
    return /^-?(\d+|Infinity)$/.test(token) && !Number.isSafeInteger(Number(token)) ? `"${token}"` : token;
  });
  return JSON.parse(exact);
}

/** A list or a dict, as JSON or as Python and NumPy print it. Undefined for any other text. */
export function parseLiteral(text: string): unknown {
  if (!/^\s*[[{]/.test(text)) return undefined;
  try {
    return parseJson(text);
  } catch {} // Python's spelling is next
  try {
    return parseJson(pythonToJson(text));
  } catch {
    return undefined;
  }
}

const TOKEN =
  /'[^'\\]*(?:\\.[^'\\]*)*'|"[^"\\]*(?:\\.[^"\\]*)*"|,\s*dtype=[\w<']+|(?:np\.\w+|array)\(|[\w.+-]+|\S/gs;
const WORDS = new Map(
  Object.entries({
    True: 'true',
    False: 'false',
    None: 'null',
    nan: 'null',
    inf: 'Infinity',
    '-inf': '-Infinity',
  }),
);
const ESCAPES: Record<string, string> = { n: '\n', r: '\r', t: '\t', '\\': '\\', "'": "'", '"': '"' };

function pythonToJson(text: string): string {
  const closers: string[] = []; // a tuple's parenthesis ends a list, and that of array(...) nothing
  let json = '';
  let afterValue = false;
  for (const [token] of text.matchAll(TOKEN)) {
    if (/^,\s*dtype/.test(token)) continue;
    if (/^[,:\]})]$/.test(token)) {
      json += token === ')' ? closers.pop() : token;
      afterValue = token !== ',' && token !== ':';
      continue;
    }
    if (afterValue) json += ','; // NumPy separates items with spaces alone
    afterValue = !/[[{(]$/.test(token);
    if (token.endsWith('(')) closers.push(token === '(' ? ']' : '');
    json += token.endsWith('(') ? (token === '(' ? '[' : '') : jsonOf(token);
  }
  return json;
}

function jsonOf(token: string): string {
  if (!/^['"]./s.test(token)) return WORDS.get(token) ?? token.replace(/(?<=\d)\.(?!\d)/, '');
  const text = token
    .slice(1, -1)
    .replace(/\\(x[\da-f]{2}|u[\da-f]{4}|U[\da-f]{8}|.)/gs, (whole, code: string) =>
      code.length > 1 ? String.fromCodePoint(Number.parseInt(code.slice(1), 16)) : (ESCAPES[code] ?? whole),
    );
  return JSON.stringify(text);
}
