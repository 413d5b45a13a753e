import type { ErrorBody } from '../../../../schemas/errors.js';

type Plan =
  | { do: 'move'; host: string }
  /** `soon`: idle VMs are making room. `ever`: others are at work. `never`: no host that serves now can run it. */
  | { do: 'wait'; until: 'soon' | 'ever' | 'never'; reason: ErrorBody };

/** The VM cannot start here now. What asked for it stays in its lane, and the actor's loop carries out the plan. */
export class UnplacedError extends Error {
  readonly plan: Plan;

  constructor(plan: Plan) {
    super('The VM has no place on this host.');
    this.plan = plan;
  }
}
