// What a VM's record keeps of its tunnels. The positions of their streams are in the client and the guest.
import { z } from 'zod';
import { LinkId, Name, Traceparent } from '../values/names.js';
import { Sender } from '../values/sender.js';
import { TunnelCounts, TunnelEndReason } from '../values/tunnels.js';

export const OpenTunnel = z.object({
  id: Name,
  principal: z.string().optional(),
  traceparent: Traceparent.optional(),
  sender: Sender.optional(),
  /** The link whose visitors use the tunnel. */
  link: LinkId.optional(),
  /** The counts are saved only with writes that happen anyway, so a worker that dies loses the latest. */
  counts: TunnelCounts,
  /** The number of the first frame of each side that `counts` lacks. */
  uncounted: z.object({ client: z.int(), guest: z.int() }),
  /** The client had work in progress when the tunnel was last saved. */
  isHeld: z.boolean(),
  /** The tunnel may have changed the VM since its local snapshot. It then counts as one of `unsavedExecs`. */
  isChanging: z.boolean(),
});
export type OpenTunnel = z.infer<typeof OpenTunnel>;

/** `detail` is a clause for the client's error. It can come from the guest, so no event has it. */
export const TunnelEnding = z.object({ reason: TunnelEndReason, detail: z.string().optional() });
export type TunnelEnding = z.infer<typeof TunnelEnding>;

export const EndedTunnel = TunnelEnding.extend({ id: Name });
