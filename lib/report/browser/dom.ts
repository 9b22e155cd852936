// Elements are built, never parsed, and all their text passes through `visible`.

export type Child = Node | string | false | null | undefined | readonly Child[];

export const find = <T extends HTMLElement>(selector: string) => document.querySelector(selector) as T;

/** `selector` is a tag with its classes, such as 'span.dot.pass'. */
export function element(selector: string, ...children: Child[]): HTMLElement {
  const [tag, ...classes] = selector.split('.');
  const created = document.createElement(tag);
  created.classList.add(...classes);
  return fill(created, children);
}

export function fill(parent: HTMLElement, ...children: Child[]): HTMLElement {
  parent.replaceChildren();
  for (const child of (children as unknown[]).flat(Infinity))
    if (child) parent.append(child instanceof Node ? child : visible(`${child}`));
  return parent;
}

export const runKey = (index: number): HTMLElement => element(`span.key.series-${index}`, 'AB'[index]);

/** Shows control characters, and those that would reorder the text around them. */
export function visible(text: string): string {
  const picture = (control: string) =>
    control < ' ' ? String.fromCharCode(0x2400 + control.charCodeAt(0)) : '�';
  return text.replace(/(?![\n\t])\p{Cc}|[\u202a-\u202e\u2066-\u2069]/gu, picture);
}
