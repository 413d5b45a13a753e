import { isDeepStrictEqual } from 'node:util';
import { SLOT } from '../../../../schemas/guest/relay.js';
import { KeptSecrets } from '../../../../schemas/guest/supervisor-state.js';
import { encodeFields } from '../../../../schemas/tunnel/fields.js';
import { bytesRedactor, newestValues, type Redactor } from '../../../../src/supervisor/redactor.js';
import { encrypt, decrypt } from '../encryption.js';
import type { Relay } from './relay.js';

/** The secrets that the guest has and has had. It keeps the list, because its agent may print an old value at any time. */
export class KnownSecrets {
  #kept: KeptSecrets = { current: {}, earlier: [] };
  #redactor: Redactor | undefined;

  constructor(
    private readonly relay: Relay,
    private readonly key: Buffer,
  ) {}

  get redactor(): Redactor {
    return (this.#redactor ??= bytesRedactor([...this.#kept.earlier, ...Object.values(this.#kept.current)]));
  }

  /** Ignores a list that the guest has changed. The guest gains nothing by that, as it could print a secret encoded anyway. */
  load(slot: Buffer | undefined): void {
    this.#use(decrypt(this.key, KeptSecrets, slot) ?? this.#kept);
  }

  /** Has the guest write these secrets' files, and remove all others but those in `keep`. */
  write(secrets: Record<string, string>, keep: string[] = []): void {
    const bytes = encodeFields({ name: Object.keys(secrets), input: Object.values(secrets), keep });
    this.relay.order({ kind: 'secrets', bytes });
  }

  /** Takes note of a `write`. Returns the names of the secrets that came, changed or went. */
  note(secrets: Record<string, string>, keep: string[] = []): string[] {
    const { current: before, earlier } = this.#kept;
    const current = {
      ...Object.fromEntries(Object.entries(before).filter(([name]) => keep.includes(name))),
      ...secrets,
    };
    if (isDeepStrictEqual(before, current)) return [];
    const names = Object.keys({ ...before, ...current }).filter((name) => before[name] !== current[name]);
    const replaced = Object.entries(before).flatMap(([name, value]) => (names.includes(name) ? [value] : []));
    this.#use({ current, earlier: newestValues([...earlier, ...replaced]) });
    this.relay.order({ kind: 'keep', id: SLOT.secrets, bytes: encrypt(this.key, this.#kept) });
    return names;
  }

  #use(kept: KeptSecrets): void {
    this.#kept = kept;
    this.#redactor = undefined;
  }
}
