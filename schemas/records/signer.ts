import { z } from 'zod';

/** The Ed25519 public key, in base64url, with which one connection signs its requests. This is a stored format. */
export const SignerRecord = z.object({ format: z.literal(1), key: z.base64url().length(43) });
export type SignerRecord = z.infer<typeof SignerRecord>;
