import { z } from 'zod';
import { parseJson } from '../../../../schemas/parsing/parse.js';
import type { Bus } from '../../bus.js';
import { streamsOf } from '../../storage/stream.js';
import { encodeJson } from '../../stored.js';
import { PREFIX } from '../subjects.js';

const BINDING_SUBJECT = `${PREFIX.fleet}store`;
const AnyFormat = z.looseObject({ format: z.int() });

/**
 * Raises the `format` of the store's binding to 2. A host or collector of version 1 does not look at the bus's
 * version, and would misread later records. But it reads the binding before any work, and refuses a later format
 * with "Upgrade Torpor".
 */
export async function shutOutVersion1(bus: Bus): Promise<void> {
  const { fleet } = streamsOf(bus);
  for (let stored; (stored = await fleet.last(BINDING_SUBJECT));) {
    const binding = parseJson(AnyFormat, stored.data, "record of the store's binding", 'internal');
    if (binding.format > 1) return;
    await fleet.publishAfter(BINDING_SUBJECT, encodeJson({ ...binding, format: 2 }), [], stored.position.seq);
  }
}
