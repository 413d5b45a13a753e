// The one place where access is checked. Every REST route, MCP tool and console route comes through `authorize`.
import type { Resource, VmSource } from '../../schemas/commands/resources.js';
import { TorporError } from '../../schemas/errors.js';
import { HEADER, headerValue } from '../../schemas/values/headers.js';
import type { Torpor } from '../client/index.js';
import { Lookups } from './lookups.js';
import type { Principal } from './principal.js';
import { SecretChecks } from './secret-checks.js';
import { VmChecks } from './vm-checks.js';

/**
 * Checks the resources in order, and throws the first refusal. An operation that declares none is refused.
 * Send the command or message with the source that this returns: it names the template version that was checked.
 */
export async function authorize(
  client: Torpor,
  principal: Principal,
  operation: string,
  resources: Resource[],
): Promise<VmSource> {
  if (resources.length === 0) throw undeclared(operation);
  const lookups = new Lookups(client);
  const vms = new VmChecks(client, lookups, principal);
  const secrets = new SecretChecks(client, lookups, principal);
  let source: VmSource = {};
  for (const resource of resources) await check(resource);
  return source;

  async function check(resource: Resource): Promise<void> {
    switch (resource.kind) {
      case 'scope': {
        if (principal.scopes.includes(resource.scope) || principal.scopes.includes('admin')) return;
        const message = `${principal.label} lacks the scope "${resource.scope}". Add that in the gateway's file.`;
        throw new TorporError('forbidden', message);
      }
      case 'fleet':
        vms.assertUnlimited(resource.what ?? 'what all VMs share');
        return;
      case 'templateList':
        return;
      case 'listing':
      case 'vmName':
        if (resource.vm !== undefined) vms.assertName(resource.vm);
        return;
      case 'vm':
        return vms.assertVm(resource.vm);
      case 'vmContents':
        await vms.assertVm(resource.vm);
        return secrets.assertVm(resource.vm);
      case 'newVm':
        source = { template: await secrets.checkCreate(resource.vm, resource, resource.secrets) };
        return;
      case 'messageSource':
        source = await secrets.checkMessage(resource.vm, resource);
        return;
      case 'letterSource': {
        if (!principal.vms && !secrets.hasLimitedSecrets) return;
        const { headers } = await client.readLetter(resource.vm, resource.letter);
        const template = headerValue(headers, HEADER.template);
        const snapshot = headerValue(headers, HEADER.snapshot);
        if ((template ?? snapshot) === undefined) return;
        await vms.assertSnapshot(snapshot);
        await secrets.checkCreate(resource.vm, { template, snapshot });
        return;
      }
      case 'secrets':
        secrets.assertRequested(resource.secrets);
        return;
      case 'template':
        source = { template: resource.template && (await secrets.checkTemplate(resource.template)) };
        return;
      case 'snapshot':
        return vms.assertSnapshot(resource.snapshot);
      case 'snapshotName':
        return vms.assertSnapshotName(resource.snapshot);
      case 'rollback':
        await vms.assertSnapshot(resource.snapshot, resource.vm);
        return secrets.assertRollback(resource.vm, resource.snapshot);
      case 'forks':
        vms.assertForkNames(resource.vm, resource.names);
        return;
      case 'parent':
        await vms.assertParent(resource.fork, resource.withSiblings);
        return secrets.assertForkAndParent(resource.fork);
      default:
        resource satisfies never;
        throw undeclared(operation);
    }
  }
}

function undeclared(operation: string): TorporError {
  const message = `${operation} does not declare the resources that it touches, so nobody may use it. Report this as a bug.`;
  return new TorporError('forbidden', message);
}
