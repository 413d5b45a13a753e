/** Shorter values would match ordinary text. */
const SHORTEST = 6;
const SHORTEST_LINE = 16;
const MOST_VALUES = 2048;

/** Keeps the VM's secrets, also earlier ones, out of text that goes to the bus. */
export class Redactor {
  /** Oldest first. */
  #values: string[] = [];

  learn(values: string[]): void {
    // A value is often printed escaped, and each language has its own way with line breaks.
    const forms = values.flatMap((value) => [
      value,
      JSON.stringify(value).slice(1, -1),
      ...value.split(/\r?\n/).filter((line) => line.length >= SHORTEST_LINE),
    ]);
    const fresh = [...new Set(forms)].filter((value) => value.length >= SHORTEST);
    this.#values = [...this.#values.filter((value) => !fresh.includes(value)), ...fresh].slice(-MOST_VALUES);
  }

  redact(text: string): string {
    return this.#values
      .toSorted((a, b) => b.length - a.length)
      .reduce((rest, value) => rest.replaceAll(value, '[secret]'), text);
  }

  /** For text that comes in pieces: what can be passed on, and the end that may be the start of a secret. */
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
