/** What the last closed <answer> tag holds. */
export function lastAnswerTag(text: string): string | undefined {
  let start: number | undefined;
  let content: string | undefined;
  for (const { 0: tag, index } of text.matchAll(/<\/?answer>/gi)) {
    const closes = tag[1] === '/';
    if (closes && start !== undefined) content = text.slice(start, index);
    start = closes ? undefined : index + tag.length;
  }
  return content;
}
