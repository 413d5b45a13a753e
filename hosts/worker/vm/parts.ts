import { Lane } from '../../../src/bus/repositories/lane.js';
import type { Services } from '../services.js';
import { Activity } from './activity.js';
import { AgentCalls } from './agent-calls/agent-calls.js';
import { Alarm } from './alarm.js';
import { Capturing } from './machine/capturing.js';
import { Compute } from './machine/compute.js';
import { ControlLane } from './commands/control-lane.js';
import { Effects } from './agent-calls/effects.js';
import { Execs } from './commands/execs.js';
import { Inbox } from './messages/inbox.js';
import { keepState } from './machine/keep-state.js';
import type { Ledger } from './owned-record.js';
import { Output } from './agent-calls/output.js';
import { Placement } from './machine/placement.js';
import { Storing } from './machine/storing.js';
import { Timers } from './agent-calls/timers.js';
import { Waits } from './agent-calls/waits.js';

/** What one VM's actor works with. Only its loop calls them, one at a time. */
export interface Parts {
  readonly ledger: Ledger;
  readonly alarm: Alarm;
  readonly activity: Activity;
  readonly lanes: { readonly control: ControlLane; readonly inbox: Lane };
  readonly placement: Placement;
  readonly compute: Compute;
  readonly capturing: Capturing;
  readonly storing: Storing;
  readonly execs: Execs;
  readonly inbox: Inbox;
  readonly calls: AgentCalls;
  readonly effects: Effects;
  readonly timers: Timers;
  readonly waits: Waits;
  readonly output: Output;
}

export function makeParts(services: Services, ledger: Ledger): Parts {
  const [alarm, activity] = [new Alarm(), new Activity()];
  const lanes = {
    control: new ControlLane(services, ledger),
    inbox: new Lane(services.bus, ledger.name),
  };
  const placement = new Placement(services, ledger, alarm);
  const compute = new Compute(services, { ledger, alarm, activity, placement }, (keeping) =>
    keepState(parts, keeping),
  );
  const basics = { ledger, alarm, activity, lanes, placement, compute };
  const kept = {
    inbox: new Inbox(services, basics),
    effects: new Effects(services, ledger),
    timers: new Timers(services, ledger, lanes.inbox),
    waits: new Waits(services, ledger, lanes.control),
    output: new Output(services, ledger),
  };
  const calls = new AgentCalls({ ...basics, ...kept });
  const parts: Parts = {
    ...{ ...basics, ...kept, calls },
    capturing: new Capturing(services, { ...basics, ...kept, calls }),
    storing: new Storing(services, ledger, lanes.inbox, alarm),
    execs: new Execs(services, ledger, compute, activity, alarm),
  };
  return parts;
}
