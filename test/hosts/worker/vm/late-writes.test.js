// A write that a lost host had already sent can arrive after the next owner has taken over.
import assert from 'node:assert/strict';
import { test } from 'node:test';
import { Answers } from '#dist/hosts/worker/vm/messages/answers.js';
import { cancelMessage } from '#dist/hosts/worker/vm/commands/cancel.js';
import { Inbox } from '#dist/hosts/worker/vm/messages/inbox.js';
import { Waits } from '#dist/hosts/worker/vm/agent-calls/waits.js';
import { keepDeadLetter } from '#dist/src/bus/repositories/dead-letters.js';
import { causeOf, lastMessage } from '#dist/src/bus/storage/messages.js';
import { Outcome } from '#dist/src/bus/repositories/outcomes.js';
import { indexOwner, ownedBy } from '#dist/src/bus/repositories/owners.js';
import { hostTable, vmTable } from '#dist/src/bus/storage/table.js';
import { claim } from '#dist/src/lifecycle/transitions/change.js';
import { until } from '../../../support/until.js';
import { startFleet } from '../../../support/model-fleet.js';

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

      const { data } = await lastMessage(bus, 'TORPOR_ALARMS', 'torpor.alarm._deleted');
      // As it will be when it is due.
      await bus.js.publish(
        'torpor.alarm._deleted',
        JSON.stringify({ ...JSON.parse(Buffer.from(data)), atMs: 0 }),
      );
      for (const [stream, subject] of late)
        await until(`${subject} is freed`, async () => !(await lastMessage(bus, stream, subject)));
      assert.equal((await client.listEffects('a')).length, 1);
    },
  );

  await t.test(
    'a replay gets the signal that the agent got, not a time-out that it never heard of',
    async () => {
      const ledger = { name: 'b', vm: { uid: 'b' }, commit: () => undefined };
      const owner = () => new Waits({ bus, step: () => undefined }, ledger, { hasSignal: () => false });
      const [lost, next] = [owner(), owner()];
      const turn = { message: { position: { seq: 1, timeUs: 1 } } };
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
    const records = vmTable(bus);
    await until('it has no owner', async () => (await records.get('asleep')).value.owner === null);
    const { value, revision } = await records.get('asleep');
    await indexOwner(bus, 'lost', 'asleep');
    const [host] = await client.listHosts();
    const { value: living } = await hostTable(bus).get(host.id);
    await hostTable(bus).put('lost', { ...living, id: 'lost', worker: 'lost', state: 'lost' }, 0);

    await until('its VMs are taken over', async () => (await ownedBy(bus, 'lost')).length === 0);
    assert.equal(await records.put('asleep', claim(value, 'asleep', 'lost'), revision), undefined);
  });

  /** A VM's owner that has one message, and the answer to it that a lost host has sent. */
  const ownerOf = (name) => {
    const start = { seq: 0, timeUs: 0 };
    const ledger = {
      name,
      vm: { uid: name },
      record: { name, vm: null, inbox: start, answered: start, attempts: null },
    };
    ledger.commit = t.mock.fn();
    const lane = { remove: t.mock.fn() };
    const message = {
      subject: `vm.inbox.${name}`,
      position: { seq: 1, timeUs: 1 },
      headers: [['Torpor-Id', 'm']],
      data: Buffer.from('count'),
    };
    const answerLate = (headers = []) =>
      new Outcome(bus, 'reply', name, causeOf(message)).settle(Buffer.from('done'), headers);
    const changes = () => ledger.commit.mock.callCount() + lane.remove.mock.callCount();
    return {
      ledger,
      lane,
      message,
      answerLate,
      changes,
      answers: new Answers({ bus, step() {} }, ledger, lane),
    };
  };

  await t.test(
    'a message whose answer comes before its refusal is kept for a replay, and is no dead letter',
    async () => {
      const { answers, message, answerLate, changes } = ownerOf('c');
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
    const { answers, ledger, lane, message, answerLate, changes } = ownerOf('d');
    // The answer arrives just after the cancel has found the message unanswered.
    lane.all = async function* () {
      try {
        yield message;
      } finally {
        await answerLate();
      }
    };
    const inbox = { hasOwnReply: (each) => answers.hasOwnReply(each), abandon() {}, storedBy: () => message };
    const cause = { id: 'cancel', position: { seq: 2, timeUs: 2 } };
    const cancel = () =>
      cancelMessage({ bus, step() {} }, { ledger, inbox, lanes: { inbox: lane } }, {}, cause);
    await cancel();
    assert.equal(changes(), 0);
    await cancel();
    assert.deepEqual(ledger.commit.mock.calls[0].arguments[0].results, [{ cause, message: null }]);
  });

  await t.test(
    'an answer from before a recovery does not count as work of the machine that runs since',
    async () => {
      const { ledger, lane, message, answerLate, changes } = ownerOf('e');
      lane.peek = () => message;
      lane.rewind = () => undefined;
      await answerLate([['Torpor-Generation', 'lost']]);
      const countAs = (token) => {
        ledger.vm = ledger.record.vm = { state: 'running', generation: { token } };
        return new Inbox({ bus }, { ledger, lanes: { inbox: lane } }).countStandingReply();
      };
      await countAs('recovered');
      assert.equal(changes(), 0);
      await countAs('lost');
      assert.equal(changes(), 1);
    },
  );

  await t.test(
    'the letter of a refusal that was cut off goes when the next owner answers the message',
    async () => {
      const { answers, message } = ownerOf('f');
      const [cause, error] = [causeOf(message), { code: 'not_found', message: 'No.', retryable: false }];
      await keepDeadLetter(bus, message, { vm: 'f', uid: null, cause, error, attempts: 0 });
      await answers.settle({ message, cause, attempt: 1 }, { kind: 'reply', body: '' });
      assert.deepEqual(await client.listLetters('f'), []);
    },
  );

  await t.test('a cancel reaches an adopted guest, which this worker has given no message', () => {
    const { ledger, lane, message } = ownerOf('g');
    const request = t.mock.fn(() => Promise.resolve({}));
    const compute = { guest: { link: { request } } };
    new Inbox({ bus }, { ledger, compute, lanes: { inbox: lane } }).abandon(message.position);
    assert.deepEqual(request.mock.calls[0].arguments, ['cancel', { key: '1-1' }]);
  });
});
