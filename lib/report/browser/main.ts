// The page's script: the browser of samples.
import { count, plural } from '../../text/format.js';
import type { Task } from '../run/samples.js';
import { tasks } from './data.js';
import { element, fill, find } from './dom.js';
import { shadings } from './shading.js';
import { type Filter, filters, hasSample, orders, searchFor, taskItem } from './task-list.js';
import { taskView } from './task-view.js';

/** Fills a drop-down, and gives a function that returns its choice. */
function dropDown<T>(name: string, choices: Map<string, T>, oninput: () => void): () => T {
  const options = Array.from(choices.keys(), (text) => element('option', text));
  const select = Object.assign(find<HTMLSelectElement>(`[name=${name}]`), { oninput });
  fill(select, options);
  return () => choices.get(select.value) as T;
}

const [browser, list, view] = ['#browser', '.tasks', '.view'].map(find);
const search = find<HTMLInputElement>('[name=search]');
const shadeSelect = find<HTMLSelectElement>('[name=shade]');
const filter = dropDown('filter', filters, showList);
const order = dropDown('order', orders, showList);
const shading = dropDown('shade', shadings, () => showTask());
const items = new Map(tasks.map((task) => [task, taskItem(task, () => showTask(task))]));
let current: Task | undefined;

function filterFor(task: Task): Filter {
  const tests = [filter(), searchFor(search.value, task)];
  return (sample, side) => tests.every((test) => test(sample, side));
}

function showList(): void {
  const listed = tasks
    .filter((task) => hasSample(task, filterFor(task)))
    .map((task) => ({ task, key: order()(task) }))
    .sort((a, b) => Number(Number.isNaN(a.key)) - Number(Number.isNaN(b.key)) || a.key - b.key || 0)
    .map(({ task }) => items.get(task));
  const share = listed.length < tasks.length && `${count(listed.length)} of `;
  fill(find('[role=status]'), share, plural(tasks.length, 'task'));
  fill(list, listed).scrollTop = 0;
  current = undefined;
  if (listed.length > 0) list.querySelector('input')?.click();
  else showTask();
}

function showTask(task = current): void {
  if (task !== current) view.scrollTop = 0;
  current = task;
  fill(find('.scale'), shading().legend);
  fill(view, task ? taskView(task, filterFor(task), shading()) : element('small', 'No sample matches.'));
}

function stepTask(by: number): void {
  const buttons = Array.from(list.querySelectorAll('input'));
  const next = buttons[buttons.findIndex(({ checked }) => checked) + by];
  next?.focus();
  if (by !== 0) next?.click();
}

/** Within the sample that has the focus, or else the first. */
function stepToken(by: number): void {
  const focused = document.activeElement as HTMLElement;
  const sample = focused.closest('.sample') ?? view.querySelector('.sample');
  const tokens = Array.from(sample?.querySelectorAll<HTMLElement>('.token') ?? []);
  tokens[tokens.indexOf(focused) + by]?.focus();
}

function stepShade(): void {
  shadeSelect.selectedIndex = (shadeSelect.selectedIndex + 1) % shadings.size;
  showTask();
}

function keyActions(target: Node): Record<string, (() => void) | undefined> {
  if (target instanceof HTMLSelectElement) return {};
  if (target === search) return { Enter: () => stepTask(0), ArrowDown: () => stepTask(0) };
  const arrows = { ArrowRight: () => stepToken(1), ArrowLeft: () => stepToken(-1) };
  return {
    '/': () => search.focus(),
    j: () => stepTask(1),
    k: () => stepTask(-1),
    s: stepShade,
    ...(browser.contains(target) && arrows),
  };
}

search.oninput = showList;
document.onkeydown = (event) => {
  const action = keyActions(event.target as Node)[event.key];
  if (!action || event.ctrlKey || event.metaKey || event.altKey) return;
  event.preventDefault();
  action();
};
if (shadings.size === 1) for (const each of Array.from(browser.querySelectorAll('.shading'))) each.remove();
browser.hidden = false;
showList();
