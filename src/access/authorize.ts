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
 * The command or message must be sent with the source that this returns, which names the template's version that
 * was checked.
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
  for (const resource of resources) {
    switch (resource.kind) {
      case 'scope':
        if (principal.scopes.includes(resource.scope) || principal.scopes.includes('admin')) break;
        throw new TorporError(
          'forbidden',
          `${principal.label} lacks the scope "${resource.scope}". Add that in the gateway's file.`,
        );
      case 'fleet':
        vms.assertUnlimited(resource.what ?? 'what all VMs share');
        break;
      case 'templateList':
        break;
      case 'listing':
      case 'vmName':
        if (resource.vm !== undefined) vms.assertName(resource.vm);
        break;
      case 'vm':
        await vms.assertVm(resource.vm);
        break;
      case 'vmContents':
        await vms.assertVm(resource.vm);
        await secrets.assertVm(resource.vm);
        break;
      case 'newVm':
        source = { template: await secrets.checkCreate(resource.vm, resource, resource.secrets) };
        break;
      case 'messageSource':
        source = await secrets.checkMessage(resource.vm, resource);
        break;
      case 'letterSource': {
        if (!principal.vms && !secrets.isLimited) break;
        const { headers } = await client.readLetter(resource.vm, resource.letter);
        const template = headerValue(headers, HEADER.template);
        const snapshot = headerValue(headers, HEADER.snapshot);
        await vms.assertSnapshot(snapshot);
        if ((template ?? snapshot) !== undefined)
          await secrets.checkCreate(resource.vm, { template, snapshot });
        break;
      }
      case 'secrets':
        secrets.assertNamed(resource.secrets);
        break;
      case 'template':
        source = { template: resource.template && (await secrets.checkTemplate(resource.template)) };
        break;
      case 'snapshot':
        await vms.assertSnapshot(resource.snapshot);
        break;
      case 'snapshotName':
        await vms.assertSnapshotName(resource.snapshot);
        break;
      case 'rollback':
        await vms.assertSnapshot(resource.snapshot, resource.vm);
        await secrets.assertRollback(resource.vm, resource.snapshot);
        break;
      case 'forks':
        vms.assertForkNames(resource.vm, resource.names);
        break;
      case 'parent':
        await vms.assertParent(resource.fork, resource.withSiblings);
        await secrets.assertForkAndParent(resource.fork);
        break;
      default:
        resource satisfies never;
        throw undeclared(operation);
    }
  }
  return source;
}

function undeclared(operation: string): TorporError {
  return new TorporError(
    'forbidden',
    `${operation} does not declare the resources that it touches, so nobody may use it. Report this as a bug.`,
  );
}
