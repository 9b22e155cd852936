/**
 * Drafts in the reasoning are not the answer, also when it was cut short. Where the chat template wrote the
 * opening tag, reasoning that never ends cannot be told from an answer.
 */
export function afterThinking(text: string): string {
  const end = text.lastIndexOf('</think>');
  if (end >= 0) return text.slice(end + '</think>'.length);
  return text.trimStart().startsWith('<think>') ? '' : text;
}
