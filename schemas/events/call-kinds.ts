/** The ops of a tunnel that read files, change files and start commands. */
const OPS = {
  read: ['read', 'stat', 'list', 'watch', 'pack'],
  write: ['write', 'mkdir', 'rename', 'remove', 'unpack'],
  command: ['run'],
};
export const CALL_KINDS = ['read', 'write', 'command'] as const;

/** Undefined for any other call, such as a connection to a port. */
export function callKindOf(op: string): (typeof CALL_KINDS)[number] | undefined {
  return CALL_KINDS.find((kind) => OPS[kind].includes(op));
}
