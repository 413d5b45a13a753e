// The one door for commands. Each is checked and put in its VM's control lane, or refused with a result.
import { type TorporError, toTorporError } from '../../schemas/errors.js';
import { appendCommand } from '../../src/bus/control.js';
import { publishEvent } from '../../src/bus/events.js';
import { causeOf, type Message } from '../../src/bus/messages.js';
import { Outcome } from '../../src/bus/outcomes.js';
import { rejection } from '../../src/lifecycle/change.js';
import { runBusCommand } from './bus-commands.js';
import { readCommand } from './read-command.js';
import type { Services } from './services.js';

export async function takeCommand({ bus, step }: Services, message: Message): Promise<void> {
  const { hasInvalidId, ...cause } = causeOf(message);
  const reading = readCommand(message, hasInvalidId);
  const outcome = new Outcome(bus, 'result', reading.name, cause);
  const reject = async (error: TorporError): Promise<void> => {
    if (await outcome.repeatIfSettled()) return;
    await publishEvent(bus, rejection(message.subject.slice(0, 80), reading.name, cause, error.toJSON()));
    await outcome.settleJson({ ok: false, error: error.toJSON() });
  };
  if ('error' in reading) return reject(reading.error);

  try {
    if ('forVm' in reading) {
      await appendCommand(bus, { format: 1, cause, command: reading.forVm });
      await step('intake:appended', reading.name);
    } else if (!(await outcome.repeatIfSettled())) {
      await runBusCommand(bus, reading.forBus, cause, (result) =>
        outcome.settleJson({ ok: true, ...result }),
      );
    }
  } catch (error) {
    if (bus.closed.aborted) throw error;
    // Anything else would fail again, and hold up every command behind it.
    await reject(toTorporError(error));
  }
}
