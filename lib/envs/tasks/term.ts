// Expressions as text, with only the parentheses that their structure needs.

const PRECEDENCE = { '+': 1, '-': 1, '*': 2, '/': 2 };
export type Operator = keyof typeof PRECEDENCE;

export interface Term {
  text: string;
  /** Of its outermost operator. */
  precedence: number;
}

export function literal(value: number): Term {
  return { text: String(value), precedence: Infinity };
}

export function join(left: Term, operator: Operator, right: Term): Term {
  const precedence = PRECEDENCE[operator];
  const first = left.precedence < precedence ? `(${left.text})` : left.text;
  const second = right.precedence <= precedence ? `(${right.text})` : right.text;
  return { text: `${first} ${operator} ${second}`, precedence };
}
