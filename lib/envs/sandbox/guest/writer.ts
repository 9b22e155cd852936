// Runs inside QuickJS, from its source text: it may use nothing from outside itself.

type Write = (isError: 0 | 1, text: string) => void;

/** Keeps a huge string out of the host's heap, and replaces NUL, at which the host would stop reading. */
export function makeWriter(send: Write, outputBytes: number): Write {
  // Taken now, before the program can replace it.
  const slice = Function.prototype.call.bind(String.prototype.slice);
  return (isError, text) => send(isError, slice(text.replaceAll('\0', '\ufffd'), 0, outputBytes + 1));
}
