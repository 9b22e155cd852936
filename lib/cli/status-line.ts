import { SingleBar } from 'cli-progress';
import { printable } from '../text/printable.js';
import { withFlagNames } from './flags.js';
import { raw } from './terminal.js';

const BAR_WIDTH = 20;
const PIPED_INTERVAL_MS = 10_000;

export type Status = () => { label: string; share: number; detail: string };

/** Progress on stderr: a bar that redraws itself in a terminal, and a plain line now and then in a log. */
export class StatusLine {
  private bar: SingleBar | undefined;
  private status: Status | undefined;

  /** Ends the line being shown, if any, and starts another. `status` is asked at every redraw. */
  show(status: Status): void {
    this.end();
    this.status = status;
    const format = () => {
      const { label, share, detail } = status();
      const filled = '█'.repeat(Math.floor(Math.min(share, 1) * BAR_WIDTH));
      const bar = process.stderr.isTTY ? ` ${filled.padEnd(BAR_WIDTH, '░')}` : '';
      return printable(`${label}${bar} ${detail}`);
    };
    this.bar = new SingleBar({
      format,
      stream: raw.stderr,
      fps: 4,
      linewrap: true,
      noTTYOutput: true,
      notTTYSchedule: PIPED_INTERVAL_MS,
    });
    this.bar.start(1, 0);
  }

  /** Prints a line of its own, and goes on below it. */
  say(message: string): void {
    const { status } = this;
    if (process.stderr.isTTY) this.end();
    console.error(printable(withFlagNames(message)));
    if (status && !this.bar) this.show(status);
  }

  end(): void {
    this.bar?.stop();
    this.bar = undefined;
    this.status = undefined;
  }
}
