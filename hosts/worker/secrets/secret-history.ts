// A guest can print a secret that it was given before a sleep, a fork or a restart of its worker. So the values that it
// has had are kept in a file in its own memory, which every snapshot includes. It is encrypted with a key that
// only hosts have, so it gives the guest no way back to a secret that was taken away.
import { Mutex } from 'async-mutex';
import { z } from 'zod';
import { FILES } from '../../../schemas/guest/tools.js';
import { bytesRedactor, newestValues, type Redactor } from '../../../src/supervisor/redactor.js';
import { decrypt, encrypt } from '../../guest/channel/encryption.js';
import type { Guest } from '../machines/guest.js';
import type { Services } from '../services.js';

const FILE = '/run/torpor/.redactions';
/** `torpor-files` exits with the errno of its failure. */
const ENOENT = 2;

const Values = z.array(z.string());

/** The values of all secrets that one machine's memory has had. */
export class SecretHistory {
  /** Oldest first. */
  #values: string[] = [];
  #current: string[] = [];
  /** The values in the guest's file, once that has been read. */
  #inFile: string[] | undefined;
  readonly #fileLock = new Mutex();

  constructor(
    private readonly deps: Pick<Services, 'log' | 'machines'>,
    private readonly guest: Guest,
  ) {}

  /** Records the values that the guest has now. It never rejects. */
  add(current: string[]): Promise<void> {
    this.#current = current;
    this.#values = newestValues([...this.#values, ...current]);
    return this.#sync();
  }

  async redactor(): Promise<Redactor> {
    await this.#sync();
    return bytesRedactor([...this.#values, ...this.#current]);
  }

  #sync(): Promise<void> {
    return this.#fileLock
      .runExclusive(() => this.#readAndWrite())
      .catch((error: unknown) => {
        if (this.guest.endReason === undefined)
          this.deps.log.warn({ err: error }, "A guest's earlier secrets could not be read or recorded.");
      });
  }

  async #readAndWrite(): Promise<void> {
    const key = this.deps.machines.redactionKey;
    if (!key) throw new Error('The bus has no store yet.');
    if (!this.#inFile) {
      this.#inFile = decrypt(key, Values, await this.#runFilesToolInGuest('read')) ?? [];
      this.#values = newestValues([...this.#inFile, ...this.#values]);
    }
    const inFile = this.#inFile;
    const values = this.#values;
    if (values.every((value) => inFile.includes(value))) return;
    await this.#runFilesToolInGuest('write', encrypt(key, values));
    this.#inFile = values;
  }

  async #runFilesToolInGuest(action: 'read' | 'write', input?: Buffer): Promise<Buffer> {
    const outcome = await this.guest.runInternalProgram([FILES, action, FILE], input);
    if (outcome?.exitCode !== 0 && outcome?.exitCode !== ENOENT)
      throw new Error(`The ${action} of ${FILE} ended with code ${outcome?.exitCode ?? 'none'}.`);
    return Buffer.from(outcome.stdout, 'base64');
  }
}
