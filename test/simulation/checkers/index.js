// One checker for each promise in the docs. They see only the bus, the store, the guests and the outside world, and
// know nothing of the faults or of the users' plans. Each is given the fleet, and returns any of these hooks:
//
//   stored(message), deleted(message), published(message)     the bus stores, deletes or passes on a message
//   requested(request), settled(request, outcome)             an id is stored for the first time; it gets its outcome
//   recorded(record, before), changed(change)                 a VM's record is written; once for each of its events
//   acted(machine, work), answered(machine, call)             a guest runs code; it gets its host's answer to a call
//   waiting(machine, wait)                                    the supervisor has taken in an agent's wait
//   execBegan(machine, exec), execEnded(machine, exec)
//   finish()                                                  all VMs have come to rest
export * from './branching.js';
export * from './deletes.js';
export * from './events.js';
export * from './execs.js';
export * from './ids.js';
export * from './machines.js';
export * from './messages.js';
export * from './timers.js';
export * from './waits.js';
