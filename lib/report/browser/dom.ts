// Elements are built, never parsed, so a string is always text.

export type Child = Node | string | false | null | undefined | readonly Child[];

const SVG_TAGS = ['svg', 'g', 'path', 'circle', 'line', 'text', 'tspan'];

/** `selector` is a tag with its classes, such as 'span.dot.pass'. */
export function element<T extends Element = HTMLElement>(selector: string, ...children: Child[]): T {
  const [tag, ...classes] = selector.split('.');
  const namespace = `http://www.w3.org/${SVG_TAGS.includes(tag) ? '2000/svg' : '1999/xhtml'}`;
  const created = document.createElementNS(namespace, tag);
  created.classList.add(...classes);
  fill(created, children);
  return created as T;
}

export function withAttributes<T extends Element>(target: T, attributes: Record<string, string | number>): T {
  for (const [name, value] of Object.entries(attributes)) target.setAttribute(name, String(value));
  return target;
}

export function fill(parent: Element, ...children: Child[]): void {
  const append = (child: Child): void => {
    if (Array.isArray(child)) child.forEach(append);
    else if (child) parent.append(child as Node | string);
  };
  parent.replaceChildren();
  append(children);
}

export const runKey = (index: number): HTMLElement => element(`span.key.series-${index}`, 'AB'[index]);

/** Shows control characters, and those that would reorder the text around them. */
export function visible(text: string): string {
  const picture = (control: string) =>
    control < ' ' ? String.fromCharCode(0x2400 + control.charCodeAt(0)) : '�';
  return text.replace(/(?![\n\t])\p{Cc}|[\u202a-\u202e\u2066-\u2069]/gu, picture);
}
