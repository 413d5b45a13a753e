// A write that a lost host had already sent can arrive after the next owner has taken over.
import assert from 'node:assert/strict';
import { test } from 'node:test';
import { newToken } from '#dist/hosts/worker/machines/guest.js';
import { Telemetry } from '#dist/hosts/worker/monitor/telemetry.js';
import { Waits } from '#dist/hosts/worker/vm/agent-calls/waits.js';
import { Answers } from '#dist/hosts/worker/vm/messages/answers.js';
import { Messages } from '#dist/hosts/worker/vm/messages/messages.js';
import { OwnedRecord } from '#dist/hosts/worker/vm/owned-record.js';
import { START } from '#dist/schemas/records/position.js';
import { DEFAULT_OPTIONS } from '#dist/schemas/values/options.js';
import { Stream } from '#dist/src/bus/storage/stream.js';
import { causeOf } from '#dist/src/bus/stored.js';
import { claim } from '#dist/src/lifecycle/transitions/change.js';
import { created } from '#dist/src/lifecycle/transitions/options.js';
import { restored } from '#dist/src/lifecycle/transitions/vm.js';
import { until } from '../../../support/until.js';
import { startFleet } from '../../../support/model-fleet.js';

const step = () => undefined;

/** The record of a running VM, owned by a host that has no actor for it. */
async function runningVm(bus, name, token = newToken()) {
  const record = await OwnedRecord.claim({ bus, step, hostId: 'next' }, name, { prefersCached: false });
  const digest = 'd'.repeat(64);
  const template = { name: 'default', version: 1, digest };
  const origin = { digest, template, options: DEFAULT_OPTIONS, agent: null, parent: null };
  const cause = { id: 'create', position: START };
  const createdAt = new Date().toISOString();
  await record.commit(
    created(origin, {}, { uid: name, createdAt, requestDigest: digest, inbox: START, cause }),
  );
  const generation = { token, counter: 1 };
  await record.commit(restored(record.vm, { host: 'next', generation, reason: 'create', timings: {} }));
  return record;
}

test('late writes of a lost host', async (t) => {
  const { bus, client } = await startFleet(t);

  await t.test(
    'what arrives after a delete is freed too, and a new VM of that name keeps its own',
    async () => {
      const { uid } = await client.create('a');
      await client.delete('a');
      await client.create('a');
      await client.send('a', 'pay');
      const late = [
        ['TORPOR_EFFECTS', `torpor.effect.vm.${uid}.key`],
        ['TORPOR_SIGNALS', `torpor.signal.${uid}`],
        ['TORPOR_SIGNALS', `torpor.wait.${uid}`],
        ['TORPOR_LOGS', `torpor.log.${uid}`],
      ];
      for (const [, subject] of late) await bus.js.publish(subject, '{}');

      const { data } = await new Stream(bus, 'TORPOR_ALARMS').last('torpor.alarm._deleted');
      // As it will be when it is due.
      await bus.js.publish(
        'torpor.alarm._deleted',
        JSON.stringify({ ...JSON.parse(Buffer.from(data)), atMs: 0 }),
      );
      for (const [stream, subject] of late)
        await until(`${subject} is freed`, async () => !(await new Stream(bus, stream).last(subject)));
      assert.equal((await client.listEffects('a')).length, 1);
    },
  );

  await t.test(
    'a replay gets the signal that the agent got, not a time-out that it never heard of',
    async () => {
      const record = await runningVm(bus, 'b');
      const owner = () => new Waits({ bus, step, record, control: () => ({ hasSignal: () => false }) });
      const [lost, next] = [owner(), owner()];
      const turn = { cause: { position: { seq: 1, timeUs: 1 } }, returns: 0 };
      const wait = (untilMs) => ({ key: 'go', index: 0, untilMs });

      assert.equal(await next.end(wait(null), turn), undefined);
      await lost.end(wait(0), turn);
      await next.signal({ key: 'go', data: 'yes' }, { id: 'signal', position: { seq: 2, timeUs: 2 } }, true);
      const told = await next.end(wait(null), turn);
      assert.deepEqual(told, { timedOut: false, data: 'yes' });
      assert.deepEqual(await owner().end(wait(null), { ...turn, isReplay: true }), told);
    },
  );

  await t.test('a claim that arrives after the takeover is refused', async () => {
    await client.create('asleep');
    await client.evict('asleep');
    const records = bus.vms;
    await until('it has no owner', async () => (await records.get('asleep')).value.owner === null);
    const { value, revision } = await records.get('asleep');
    await bus.owners.add('lost', 'asleep');
    const [host] = await client.listHosts();
    const { value: living } = await bus.hosts.get(host.id);
    await bus.hosts.put('lost', { ...living, id: 'lost', worker: 'lost', state: 'lost' }, 0);

    await until('its VMs are taken over', async () => (await bus.owners.vmsOf('lost')).length === 0);
    assert.equal(await records.put('asleep', claim(value, 'asleep', 'lost'), revision), undefined);
  });

  /** A VM's owner that has one message, and the answer to it that a lost host has sent. */
  const ownerOf = async (name, token) => {
    const record = await runningVm(bus, name, token);
    const commit = t.mock.method(record, 'commit');
    const message = {
      subject: `vm.inbox.${name}`,
      position: { seq: 1, timeUs: 1 },
      headers: [['Torpor-Id', 'm']],
      data: Buffer.from('count'),
    };
    const inbox = {
      peek: () => message,
      at: () => message,
      all: () => [message],
      nudge() {},
      readPast() {},
      remove: t.mock.fn(),
    };
    const request = t.mock.fn(() => Promise.resolve({}));
    const deps = {
      bus,
      step,
      record,
      inbox,
      recording: new Set(),
      telemetry: new Telemetry(),
      machine: { guest: { link: { request } } },
    };
    return {
      message,
      inbox,
      commit,
      request,
      answers: new Answers(deps),
      messages: new Messages(deps),
      answerLate: (headers = []) =>
        bus.replies.slot(name, causeOf(message)).settle(Buffer.from('done'), headers),
      changes: () => commit.mock.callCount() + inbox.remove.mock.callCount(),
    };
  };
  const cancelCause = { id: 'cancel', position: { seq: 2, timeUs: 2 } };

  await t.test(
    'a message whose answer comes before its refusal is kept for a replay, and is no dead letter',
    async () => {
      const { answers, message, answerLate, changes } = await ownerOf('c');
      await answerLate();
      await answers.deadLetter(message, causeOf(message), {
        code: 'agent_failed',
        message: 'No.',
        retryable: false,
      });
      assert.equal(changes(), 0);
      assert.equal(
        Buffer.from((await answers.passIfSettled(message, causeOf(message))).data).toString(),
        'done',
      );
      assert.deepEqual(await client.listLetters('c'), []);
    },
  );

  await t.test('a cancel does not claim a message whose answer comes first', async () => {
    const { messages, inbox, commit, message, answerLate, changes } = await ownerOf('d');
    // The answer arrives just after the cancel has found the message unanswered.
    inbox.all = async function* () {
      try {
        yield message;
      } finally {
        await answerLate();
      }
    };
    const cancel = () => messages.cancel(undefined, cancelCause);
    await cancel();
    assert.equal(changes(), 0);
    await cancel();
    assert.deepEqual(commit.mock.calls[0].arguments[0].results, [{ cause: cancelCause, message: null }]);
  });

  await t.test(
    'an answer from before a recovery does not count as work of the machine that runs since',
    async () => {
      const lost = newToken();
      const changesAs = async (name, token) => {
        const { messages, answerLate, changes } = await ownerOf(name, token);
        await answerLate([['Torpor-Generation', lost]]);
        await messages.countStandingReply();
        return changes();
      };
      assert.equal(await changesAs('recovered', newToken()), 0);
      assert.equal(await changesAs('adopted', lost), 1);
    },
  );

  await t.test(
    'the letter of a refusal that was cut off goes when the next owner answers the message',
    async () => {
      const { answers, message } = await ownerOf('f');
      const [cause, error] = [causeOf(message), { code: 'not_found', message: 'No.', retryable: false }];
      await bus.deadLetters.keep(message, { vm: 'f', uid: null, cause, error, attempts: 0 });
      await answers.settle({ message, cause, attempt: 1 }, { kind: 'reply', body: '' });
      assert.deepEqual(await client.listLetters('f'), []);
    },
  );

  await t.test('a cancel reaches an adopted guest, which this worker has given no message', async () => {
    const { messages, request } = await ownerOf('g');
    await messages.cancel('m', cancelCause);
    assert.deepEqual(request.mock.calls[0].arguments, ['cancel', { key: '1-1' }]);
  });
});
