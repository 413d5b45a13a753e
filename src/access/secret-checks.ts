// Keeps a principal from the secrets that it was not given. Whoever can run code in a VM, change what it runs, or copy
// its memory or files can read that VM's secrets, so each of those needs all of them. Only `authorize` uses these checks.
import type { VmSource } from '../../schemas/commands/resources.js';
import { hasCode, TorporError } from '../../schemas/errors.js';
import { DEFAULT_TEMPLATE } from '../../schemas/values/names.js';
import { matchesAny } from '../../schemas/values/patterns.js';
import { GATEWAY_RECORDS } from '../client/gateway-records.js';
import type { Torpor, Vm } from '../client/index.js';
import { isOwnSnapshot, type Lookups } from './lookups.js';
import type { Principal } from './principal.js';

/**
 * For a principal with limited secrets, a VM, snapshot or template that the request names must exist: otherwise it
 * could be created, with a secret, between this check and the command. The default template is exempt.
 */
export class SecretChecks {
  constructor(
    private readonly client: Pick<Torpor, 'get' | 'listTemplates' | typeof GATEWAY_RECORDS>,
    private readonly lookups: Lookups,
    private readonly principal: Principal,
  ) {}

  get hasLimitedSecrets(): boolean {
    return !this.principal.secrets.includes('*');
  }

  /** Checks the secrets that a request asks for by name. */
  assertRequested(secrets: string[] = []): void {
    this.#assertGiven(secrets, 'this request names');
  }

  async assertVm(name: string): Promise<void> {
    if (this.hasLimitedSecrets) await this.#assertVmSecrets(await this.#undeletedVm(name));
  }

  /** A promotion, a diff and a merge move state between a fork and its parent. */
  async assertForkAndParent(name: string): Promise<void> {
    if (!this.hasLimitedSecrets) return;
    // A repeat of a promotion finds its fork deleted, and must still get the first outcome.
    const fork = await this.client.get(name);
    await this.#assertVmSecrets(fork);
    if (!fork.parent) return;
    const { vm, uid, snapshot } = fork.parent;
    const [parent, base] = await Promise.all([this.lookups.findVm(vm), this.lookups.findSnapshot(snapshot)]);
    if (parent?.uid === uid) await this.#assertVmSecrets(parent);
    this.#assertGiven(base?.heldSecrets ?? [], `the snapshot ${snapshot} holds`);
  }

  /** A rollback puts the snapshot's secrets in the VM, and gives the VM's secrets to the snapshot's processes. */
  async assertRollback(name: string, snapshot: string | undefined): Promise<void> {
    if (!this.hasLimitedSecrets) return;
    const vm = await this.#undeletedVm(name);
    await this.#assertVmSecrets(vm);
    const pastSecrets = await this.client[GATEWAY_RECORDS].pastSecrets(name, snapshot);
    const holder = snapshot === undefined ? `an earlier snapshot of ${name}` : `the snapshot ${snapshot}`;
    this.#assertGiven(pastSecrets, `${holder} holds`);
    if (snapshot === undefined) return;
    // A snapshot in the VM's record need not be in the list of named snapshots. Any other must be.
    if (!isOwnSnapshot(vm, snapshot) || (await this.lookups.findSnapshot(snapshot)))
      await this.#assertSnapshot(snapshot);
  }

  /** Checks the secrets that a new VM would get. Returns the `template` to send, with the version that was checked. */
  async checkCreate(name: string, source: VmSource, secrets?: string[]): Promise<string | undefined> {
    const { template, snapshot } = source;
    if (!this.hasLimitedSecrets) return template;
    this.assertRequested(secrets);
    if (snapshot !== undefined) return this.#assertSnapshot(snapshot).then(() => template);
    // A template's memory holds no secret, so a VM that lists its own secrets gets none of the template's.
    if (secrets !== undefined) return template;
    // A repeat of a create must send the same template version as the first create did.
    const existing = await this.lookups.findVm(name);
    const isRepeat = existing && existing.state !== 'deleted' && existing.template.name === template;
    const version = isRepeat ? existing.template.version : undefined;
    const checked = await this.checkTemplate(template ?? DEFAULT_TEMPLATE, version);
    return template && checked;
  }

  /** Returns the source to send with a message. A VM that exists needs none, so it can always be messaged. */
  async checkMessage(name: string, { template, snapshot }: VmSource): Promise<VmSource> {
    if ((template ?? snapshot) === undefined) return {};
    try {
      return { template: await this.checkCreate(name, { template, snapshot }), snapshot };
    } catch (error) {
      if (!hasCode(error, 'forbidden', 'not_found')) throw error;
      if (((await this.lookups.findVm(name))?.state ?? 'deleted') === 'deleted') throw error;
      return {};
    }
  }

  /**
   * Checks a template's secrets, and returns the reference with its version, so that a newer one is not used. The
   * reference comes back unchanged for the default template, and for a principal who has every secret.
   */
  async checkTemplate(reference: string, preferredVersion?: number): Promise<string> {
    if (!this.hasLimitedSecrets) return reference;
    const [name, wantedVersion] = reference.split('@');
    const versions = (await this.client.listTemplates()).filter(
      (each) => each.name === name && (wantedVersion === undefined || wantedVersion === String(each.version)),
    );
    // Each host has its own version of the default template, so all versions are checked and none is pinned.
    if (reference === DEFAULT_TEMPLATE) {
      for (const { options } of versions)
        this.#assertGiven(options.secrets ?? [], 'the default template has');
      return reference;
    }
    const chosen = versions.find(({ version }) => version === preferredVersion) ?? versions.at(-1);
    if (!chosen)
      throw new TorporError('not_found', `There is no template ${reference}. List them, and check the name.`);
    const pinned = `${chosen.name}@${chosen.version}`;
    this.#assertGiven(chosen.options.secrets ?? [], `the template ${pinned} has`);
    return pinned;
  }

  async #undeletedVm(name: string): Promise<Vm> {
    const vm = await this.client.get(name);
    if (vm.state !== 'deleted') return vm;
    throw new TorporError('not_found', `${name} has been deleted. Create it again, or check the name.`);
  }

  /** Checks the secrets that may be in the VM's memory, and those of the template that its next wake upgrades it to. */
  async #assertVmSecrets({ name, heldSecrets, nextTemplate }: Vm): Promise<void> {
    this.#assertGiven(heldSecrets, `${name} holds`);
    if (!nextTemplate) return;
    const reference = `${nextTemplate.name}@${nextTemplate.version}`;
    await this.checkTemplate(reference).catch((error: unknown) => {
      if (!hasCode(error, 'not_found')) throw error;
      const message = `${name} is to be upgraded to ${reference}, which is deleted, so its secrets cannot be checked. Wake the VM to finish the upgrade.`;
      throw new TorporError('forbidden', message);
    });
  }

  async #assertSnapshot(name: string): Promise<void> {
    const snapshot = await this.lookups.findSnapshot(name);
    if (!snapshot)
      throw new TorporError(
        'not_found',
        `There is no snapshot named ${name}. List them, and check the name.`,
      );
    this.#assertGiven(snapshot.heldSecrets, `the snapshot ${name} holds`);
  }

  #assertGiven(secrets: string[], whichClause: string): void {
    const { label, secrets: patterns, remedies } = this.principal;
    const secret = secrets.find((name) => !matchesAny(patterns, name));
    if (secret === undefined) return;
    const message = `${label} was not given the secret ${secret}, which ${whichClause}. ${remedies.secrets}`;
    throw new TorporError('forbidden', message);
  }
}
