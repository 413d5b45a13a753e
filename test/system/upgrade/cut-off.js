// Stops a process right after one of its writes to the bus.
import { Bus } from '#dist/src/bus/bus.js';

const WRITE = /^(?!\$JS\.API\.|torpor\.bus\.)|^\$JS\.API\..*\b(CREATE|UPDATE|DELETE|PURGE)\./;

/**
 * Gives a function like `Bus.connect`. It calls `stop` once the bus has answered the `count`th write of a migration,
 * and from then on sends nothing. Renewals of the lock do not count, nor does anything after its release.
 */
export function cuttingOff(count, stop, connect = Bus.connect.bind(Bus)) {
  let [writes, isLocked, isOver] = [0, false, false];
  return async (options) => {
    const bus = await connect(options);
    const request = bus.nc.request.bind(bus.nc);
    bus.nc.request = async (subject, data, ...rest) => {
      if (writes >= count) throw new Error('It was cut off.');
      const answer = await request(subject, data, ...rest);
      if (subject === 'torpor.fleet.version') {
        isOver = !Buffer.from(data).includes('migrator');
        if (isLocked) return answer;
        isLocked = true;
      }
      if (isLocked && !isOver && WRITE.test(subject) && ++writes === count) stop();
      return answer;
    };
    return bus;
  };
}
