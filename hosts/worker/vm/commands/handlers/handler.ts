import type { VmCommand } from '../../../../../schemas/commands/table.js';
import type { Cause } from '../../../../../schemas/records/cause.js';
import type { Unplaced } from '../../machine/placement.js';

export type Bodies = { [Command in VmCommand as Command['subject']]: Command['body'] };

/**
 * Runs one command. It commits the command's result, or throws the error that rejects it, or says that the VM has no
 * place here. A command leaves the control lane only with the change that finishes it or makes it pending. After a
 * crash it is run again from its start, so a handler must be safe to repeat.
 */
export type Handler<S extends keyof Bodies, Deps> = (deps: Deps, body: Bodies[S], cause: Cause) => Handled;
export type Handled = Promise<Unplaced | undefined> | Promise<void>;
