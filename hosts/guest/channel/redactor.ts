/** Shorter values would match ordinary text. */
const MIN_LENGTH = 6;
/** Each line of a secret, such as a PEM key, is also redacted by itself if it is this long. */
const MIN_LINE_LENGTH = 16;
const MAX_VALUES = 2048;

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
}
