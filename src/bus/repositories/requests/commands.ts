import { hasCode } from '../../../../schemas/errors.js';
import type { HeaderList } from '../../../../schemas/values/headers.js';
import type { Stream } from '../../storage/stream.js';
import { submit } from '../../storage/submit.js';
import type { Message } from '../../stored.js';
import { PREFIX, subjects } from '../../streams/subjects.js';

/** Commands as they were sent, until a host checks them. They share the inbox's stream, and so its order. */
export class Commands {
  constructor(private readonly stream: Stream) {}

  /** A delete frees space, so it must work when the inbox's stream is full. It then goes to `STREAM.commands`. */
  async submit(subject: string, data: Uint8Array, headers: HeaderList, signal?: AbortSignal): Promise<void> {
    await submit(this.stream.bus, subject, data, headers, signal).catch((error: unknown) => {
      if (!hasCode(error, 'queue_full') || !subject.endsWith('.delete')) throw error;
      return submit(this.stream.bus, PREFIX.urgent + subject, data, headers, signal);
    });
  }

  /** Gives a delete from `STREAM.commands` its usual subject back. */
  fromUrgent(message: Message): Message {
    return { ...message, subject: message.subject.replace(PREFIX.urgent, '') };
  }

  /** The waiting commands of all VMs, oldest first. */
  each(): AsyncGenerator<Message> {
    return this.stream.each(subjects.commands);
  }

  /** Deletes a command, or else returns an older one with its subject, which must be deleted first. */
  deleteUnlessNewest(command: Message): Promise<Message | undefined> {
    return this.stream.deleteUnlessNewest(command);
  }
}
