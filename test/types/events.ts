// An event narrows by its `type`, from whichever method it came.
import type { CloudEvent, Generation, KnownEvent, Said, TorporEvent, UnknownEvent } from 'torpor';
import { torpor, typeOf } from './exact.js';

for await (const event of torpor.events({ vm: 'alice', type: 'vm.*' })) {
  typeOf(event).is<TorporEvent>();
  typeOf(event.time).is<string>();
  // @ts-expect-error Not every event has a generation.
  typeOf(event.data.generation);
  // @ts-expect-error A misspelt type would never match.
  typeOf(event.type === 'torpor.vm.restord');

  if (event.type === 'torpor.vm.restored') {
    typeOf(event).is<KnownEvent<'vm.restored'>>();
    typeOf(event.data.generation).is<Generation>();
    // Release 0.1.0 stored this event without `promoted`.
    typeOf(event.data.promoted).is<{ vm: string; uid: string } | undefined>();
    // @ts-expect-error That field belongs to another event.
    typeOf(event.data.exitCode);
  }
}

for await (const event of torpor.events({ type: 'host.lost' })) typeOf(event.data).is<{ host: string }>();

declare const maybeType: 'host.lost' | undefined;
for await (const event of torpor.events({ type: maybeType })) typeOf(event).is<TorporEvent>();

for await (const { event, seq } of torpor.storedEvents()) {
  typeOf(seq).is<number>();
  if (event.type === 'torpor.vm.evicted') typeOf(event.data.generation).is<Generation | null>();
}

await torpor.subscribe('mine', (event) => {
  if (event.type === 'torpor.vm.signalled') typeOf(event.data).is<{ uid: string; key: string }>();
});
await torpor.subscribe(
  'mine',
  (reply) => {
    typeOf(reply).is<Said>();
  },
  { source: 'replies' },
);

// Code that handles every known type must still expect the events of a later release.
declare const event: TorporEvent;
declare function isKnown(event: TorporEvent): event is KnownEvent;
if (!isKnown(event)) {
  typeOf(event).is<UnknownEvent>();
  typeOf(event.data).is<Record<string, unknown>>();
}

const open: CloudEvent = event;
typeOf(open.type).is<string>();
