import { mkdirSync, readdirSync, renameSync, rmSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';

/** The files that tell the agent about its VM. */
export class RunFolder {
  readonly #path: string;
  #secrets: Record<string, string> = {};

  constructor(path: string) {
    this.#path = path;
  }

  /** By rename, so that a process frozen in the middle of a read sees one whole value. */
  write(file: string, value: string): void {
    writeFileSync(join(this.#path, '.next'), value);
    renameSync(join(this.#path, '.next'), join(this.#path, file));
  }

  /** Returns the names of those that came, changed or went. */
  writeSecrets(given: Record<string, string>, keep: string[] = []): string[] {
    const before = this.#secrets;
    const secrets = {
      ...Object.fromEntries(Object.entries(before).filter(([name]) => keep.includes(name))),
      ...given,
    };
    const names = [...new Set([...Object.keys(before), ...Object.keys(secrets)])];
    if (names.length === 0) return [];
    const folder = join(this.#path, 'secrets');
    mkdirSync(folder, { recursive: true });
    for (const name of readdirSync(folder))
      if (!Object.hasOwn(secrets, name)) rmSync(join(folder, name), { recursive: true });
    for (const [name, value] of Object.entries(secrets)) this.write(`secrets/${name}`, value);
    this.#secrets = secrets;
    return names.filter((name) => before[name] !== secrets[name]);
  }
}
