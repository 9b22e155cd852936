import { existsSync } from 'node:fs';
import { delimiter, join } from 'node:path';
import { pathToFileURL } from 'node:url';
import { type Browser, chromium, type Page } from 'playwright-core';
import { afterAll, beforeEach, expect, onTestFinished } from 'vitest';

export const MARKUP =
  '</script></title></style></svg><img src=x onerror=alert(1)><script>alert(2)</script><!--<script>"\'><b id=injected>&amp;$&';
const FLAGS = ['gpu', 'quic', 'background-networking', 'component-update', 'sync'].map(
  (name) => `--disable-${name}`,
);

const executablePath = (process.env.PATH ?? '')
  .split(delimiter)
  .flatMap((folder) => ['chromium', 'chromium-browser', 'google-chrome'].map((name) => join(folder, name)))
  .find(existsSync);
let browser: Browser | undefined;

/** For the tests of the calling file or suite. */
export function useChromium(): void {
  beforeEach(async ({ skip }) => {
    if (!executablePath && process.env.CI) throw new Error('chromium is not on PATH');
    if (!executablePath) skip('chromium is not on PATH');
    browser ??= await chromium.launch({ executablePath, args: [...FLAGS, '--no-first-run'] });
  });
  afterAll(async () => {
    await browser?.close();
    browser = undefined;
  });
}

/** The test fails if the page makes a request, opens a dialog or logs anything. */
export async function visit(path: string) {
  const page = await (browser as Browser).newPage();
  const url = pathToFileURL(path).href;
  const events: string[] = [];
  page.on('request', (request) => request.url() === url || events.push(`request ${request.url()}`));
  page.on('dialog', (dialog) => events.push('dialog') && dialog.dismiss());
  page.on('console', (message) => events.push(message.text()));
  page.on('pageerror', (error) => events.push(error.message));
  onTestFinished(async () => {
    await page.close();
    expect(events).toEqual([]);
  });
  await page.goto(url);
  return Object.assign(page, { events });
}

export const texts = (page: Page, selector: string) => page.locator(selector).allTextContents();
