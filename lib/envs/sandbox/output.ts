export type Stream = 'stdout' | 'stderr';

/** A program's output, up to a limit on both streams together. */
export class Output {
  // One buffer a stream: a list of chunks would take far more memory than a flood of short lines holds.
  private readonly buffers = { stdout: Buffer.alloc(0), stderr: Buffer.alloc(0) };
  private readonly lengths = { stdout: 0, stderr: 0 };
  hasOverflowed = false;

  constructor(private readonly limitBytes: number) {}

  add(stream: Stream, chunk: Buffer): void {
    const kept = Math.min(chunk.length, this.limitBytes - this.lengths.stdout - this.lengths.stderr);
    if (kept < chunk.length) this.hasOverflowed = true;
    const length = this.lengths[stream] + kept;
    if (length > this.buffers[stream].length) {
      this.buffers[stream] = Buffer.concat([this.buffers[stream]], Math.min(2 * length, this.limitBytes));
    }
    chunk.copy(this.buffers[stream], this.lengths[stream], 0, kept);
    this.lengths[stream] = length;
  }

  text(stream: Stream): string {
    return this.buffers[stream].toString('utf8', 0, this.lengths[stream]);
  }
}
