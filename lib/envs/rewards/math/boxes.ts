import { AND, OR } from './hedges.js';
import { plainText } from './quantity.js';

/** The content of the last \boxed{...} that is closed, then of those listed before it: \boxed{3} or \boxed{5}. */
export function finalBoxes(text: string): string[] {
  const open: ({ start: number; content: number } | undefined)[] = []; // for each open brace, its box if any
  let boxes: string[] = [];
  let end = 0;
  for (const { 0: token, index } of text.matchAll(/\\(?:boxed|fbox) ?\{|[{}]/g)) {
    if (token !== '}') {
      open.push(token === '{' ? undefined : { start: index, content: index + token.length });
      continue;
    }
    const box = open.pop();
    if (!box) continue;
    if (!isListing(text.slice(end, box.start))) boxes = [];
    boxes.push(text.slice(box.content, index));
    end = index + 1;
  }
  return boxes.reverse();
}

/** Whether the text between two answers makes them one list. */
export function isListing(between: string, links = [OR, AND]): boolean {
  if (between.length > 100) return false;
  const plain = plainText(between.replace(/\\q?quad|\s/g, ' '));
  return links.some((link) => link.test(plain));
}
