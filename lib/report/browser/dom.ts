// Elements are built, never parsed, so a string is always text.

export type Child = Node | string | false | null | undefined | readonly Child[];
type Attributes = Record<string, string | number>;

function filled<T extends Element>(element: T, attributes: Attributes, children: Child): T {
  for (const [name, value] of Object.entries(attributes)) element.setAttribute(name, String(value));
  const append = (child: Child): void => {
    if (Array.isArray(child)) child.forEach(append);
    else if (child) element.append(child as Node | string);
  };
  append(children);
  return element;
}

export function element<K extends keyof HTMLElementTagNameMap>(
  tag: K,
  attributes: Attributes,
  ...children: Child[]
) {
  return filled(document.createElement(tag), attributes, children);
}

export function shape(tag: keyof SVGElementTagNameMap, attributes: Attributes, ...children: Child[]) {
  return filled(document.createElementNS('http://www.w3.org/2000/svg', tag), attributes, children);
}

export function fill(parent: Element, ...children: Child[]): void {
  parent.replaceChildren();
  filled(parent, {}, children);
}

export function runKey(index: number): HTMLElement {
  return element('span', { class: `key series-${index}` }, 'AB'[index]);
}

/** Shows control characters, and those that would reorder the text around them. */
export function visible(text: string): string {
  return text
    .replace(/(?![\n\t])\p{Cc}/gu, (control) =>
      control < ' ' ? String.fromCharCode(0x2400 + control.charCodeAt(0)) : '�',
    )
    .replace(/[\u202a-\u202e\u2066-\u2069]/g, '�');
}
