// What the bus keeps of links. A VM's record has its links, and an index finds the VM from a link's host name.
import { z } from 'zod';
import { Digest, Name } from '../values/names.js';
import { Link } from '../values/views.js';

/** A private link's token is stored only as its SHA-256. */
export const StoredLink = Link.extend({ tokenDigest: Digest.optional() });
export type StoredLink = z.infer<typeof StoredLink>;

/** It is written before the VM's record, so it may name a VM that lacks the link. */
export const LinkEntry = z.object({ format: z.literal(1), vm: Name });

/** Where the gateways serve links, such as `https://vms.example.com`. A link's id goes before the host name. */
export const LinkOrigin = z.object({ format: z.literal(1), origin: z.url() });
