/** Shorter values would match ordinary text. */
const MIN_LENGTH = 6;
/** Each line of a secret, such as a PEM key, is also redacted by itself if it is this long. */
const MIN_LINE_LENGTH = 16;
const MAX_VALUES = 2048;
/** A list of earlier values must fit in an exec's stored output. */
const MAX_HISTORY_BYTES = 192 * 1024;

/** Keeps the VM's secrets, also earlier ones, out of text that goes to the bus. */
export class Redactor {
  /** The strings to redact, oldest first. */
  #values: string[] = [];

  learn(values: string[]): void {
    // A value is often printed escaped. Languages escape line breaks differently, so single lines are matched too.
    const forms = values.flatMap((value) => [
      value,
      JSON.stringify(value).slice(1, -1),
      ...value.split(/\r?\n/).filter((line) => line.length >= MIN_LINE_LENGTH),
    ]);
    const fresh = [...new Set(forms)].filter((value) => value.length >= MIN_LENGTH);
    this.#values = [...this.#values.filter((value) => !fresh.includes(value)), ...fresh].slice(-MAX_VALUES);
  }

  redact(text: string): string {
    return this.#values
      .toSorted((a, b) => b.length - a.length)
      .reduce((redacted, value) => redacted.replaceAll(value, '[secret]'), text);
  }

  /**
   * Redacts a piece of a stream. Returns the text that is safe to pass on, and a tail that may be the start of a
   * secret.
   */
  split(piece: string): [safe: string, rest: string] {
    const text = this.redact(piece);
    let cut = text.length;
    for (const value of this.#values) {
      let at = text.indexOf(value.charAt(0), text.length - value.length + 1);
      while (at !== -1 && !value.startsWith(text.slice(at))) at = text.indexOf(value.charAt(0), at + 1);
      if (at !== -1) cut = Math.min(cut, at);
    }
    return [text.slice(0, cut), text.slice(cut)];
  }

  /** Redacts the end of a secret from the start of a stream that was cut. Undefined if it takes more text to tell. */
  redactCutStart(text: string): string | undefined {
    let size = 0;
    for (const value of this.#values) {
      if (value.slice(0, -1).includes(text)) return undefined;
      let at = value.indexOf(text.charAt(0));
      while (at !== -1 && !text.startsWith(value.slice(at))) at = value.indexOf(text.charAt(0), at + 1);
      if (at !== -1) size = Math.max(size, value.length - at);
    }
    return size === 0 ? text : `[secret]${text.slice(size)}`;
  }
}

/** Returns a redactor that works on bytes, as Latin-1 text, so that output which is not UTF-8 passes unharmed. */
export function bytesRedactor(values: string[]): Redactor {
  const redactor = new Redactor();
  redactor.learn(values.map((value) => Buffer.from(value).toString('latin1')));
  return redactor;
}

/** Keeps the last occurrence of each value, and as many of the newest values as fit. */
export function newestValues(values: string[]): string[] {
  let bytes = 0;
  return [...new Set(values.toReversed())]
    .filter((value) => (bytes += Buffer.byteLength(JSON.stringify(value)) + 1) <= MAX_HISTORY_BYTES)
    .reverse();
}
