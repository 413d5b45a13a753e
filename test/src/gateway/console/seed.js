import { encodeJson } from '#dist/src/bus/stored.js';

/** Sleeping VMs that are copies of the record of `model`, each with one event. With `isFork` they are its forks. */
export async function seed(world, model, names, { isFork = false } = {}) {
  const [{ value }, [event]] = [await world.bus.vms.get(model), await world.events(model)];
  const { uid } = value.vm;
  const parent = { vm: model, uid, snapshot: 'seeded' };
  const publish = (subject, body) => world.bus.js.publish(subject, encodeJson(body), { timeout: 60_000 });
  const copy = (name) => [
    publish(`$KV.torpor_vms.${name}`, {
      ...value,
      name,
      vm: { ...value.vm, uid: name, ...(isFork && { parent, family: uid }) },
    }),
    publish(`event.vm.created.${name}`, {
      ...event,
      id: name,
      subject: name,
      source: `/torpor/vms/${name}`,
      data: { ...event.data, uid: name },
    }),
    isFork && publish(`torpor.fork.${uid}.${uid}.${name}`, { format: 1, name, uid: name, parent }),
  ];
  for (let start = 0; start < names.length; start += 200)
    await Promise.all(names.slice(start, start + 200).flatMap(copy));
}

/** Adds that many sleeps and wakes to a VM's events, a millisecond apart. */
export async function seedWakes(world, vm, count) {
  const [[restored], [evicted]] = [
    await world.events(vm, 'vm.restored'),
    await world.events(vm, 'vm.evicted'),
  ];
  const startMs = Date.parse(evicted.time);
  const publish = (event, number, data) =>
    world.bus.js.publish(
      `${event.type.replace('torpor.', 'event.')}.${vm}`,
      encodeJson({
        ...event,
        id: `${vm}-seeded-${number}`,
        time: new Date(startMs + number).toISOString(),
        data: { ...event.data, ...data },
      }),
    );
  for (let start = 0; start < count; start += 200) {
    const counters = Array.from({ length: Math.min(200, count - start) }, (_, index) => start + index + 2);
    await Promise.all(
      counters.flatMap((counter) => {
        const generation = { counter, token: String(counter).padStart(32, '0') };
        return [
          publish(restored, 2 * counter, { generation, reason: 'wake' }),
          publish(evicted, 2 * counter + 1, { generation }),
        ];
      }),
    );
  }
}
