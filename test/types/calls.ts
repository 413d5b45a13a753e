// `call` and the named methods: each takes its own command's fields, and returns its own command's fields.
import type {
  CallResult,
  CommandBody,
  CommandSubject,
  Effect,
  ErrorBody,
  ExecOutput,
  Host,
  Process,
  Reply,
  Snapshot,
  Vm,
} from 'torpor';
import { keysOf, torpor, typeOf } from './exact.js';

const vm = 'alice';

typeOf(await torpor.call('vm.create', { vm, memoryMib: 512 }, { wait: '1m' })).is<{ vm: Vm }>();
typeOf(await torpor.call('snapshot.take', { vm })).is<{ vm: Vm; snapshot: Snapshot }>();
typeOf(await torpor.call('snapshot.delete', { snapshot: 's' })).is<{ snapshot: Snapshot }>();
typeOf(await torpor.call('vm.cancel', { vm })).is<{ vm: Vm; message: string | null }>();
typeOf(await torpor.call('letter.resend', { vm, letter: '1-1' })).is<{ message: string }>();
typeOf(await torpor.call('template.delete', { template: 'bot' })).is<{ versions: number[] }>();
typeOf((await torpor.call('vm.exec', { vm, command: 'true' })).exitCode).is<number>();
typeOf((await torpor.call('vm.process', { vm, action: 'list' })).processes).is<Process[]>();

// @ts-expect-error There is no such command.
await torpor.call('vm.explode', { vm });
// @ts-expect-error The body needs `command`.
await torpor.call('vm.exec', { vm });
// @ts-expect-error `force` belongs to another command.
await torpor.call('vm.delete', { vm, force: true });
// @ts-expect-error The body's fields are not request options.
await torpor.call('vm.evict', { vm }, { force: true });
// @ts-expect-error An evict has no exit code.
typeOf((await torpor.call('vm.evict', { vm })).exitCode);

/** A user can wrap `call` without losing its types. */
function patiently<S extends CommandSubject>(subject: S, body: CommandBody<S>): Promise<CallResult<S>> {
  return torpor.call(subject, body, { wait: 'never' });
}
typeOf(await patiently('vm.evict', { vm })).is<{ vm: Vm }>();

typeOf(await torpor.create(vm, { template: 'bot', env: { PORT: 8080 } })).is<Vm>();
typeOf(await torpor.evict(vm, { force: true, id: 'once' })).is<Vm>();
typeOf(await torpor.snapshot(vm, { name: 's', ttl: '1d' })).is<Snapshot>();
typeOf(await torpor.cancel(vm)).is<string | null>();
typeOf(await torpor.settleEffect(vm, 'pay', { done: true })).is<Effect>();
typeOf(await torpor.send(vm, { any: 'json' })).is<Reply>();
typeOf(await torpor.list()).is<Vm[]>();
typeOf(await torpor.listHosts()).is<Host[]>();
typeOf(await torpor.listPage({ limit: 5 })).is<{ vms: Vm[]; next: string | null }>();

const output = await torpor.exec(vm, ['ls'], { cwd: '/' });
typeOf(output).is<ExecOutput>();
typeOf(output).is<{
  exitCode: number;
  signal: string | null;
  timedOut: boolean;
  oomKilled?: boolean | undefined;
  stdout: string;
  stderr: string;
  encoding: 'utf8' | 'base64';
  truncated: boolean;
}>();

const restored = await torpor.restore(vm, { snapshot: 's' });
typeOf(keysOf(restored)).is<keyof Vm | 'replaced' | 'replacedError' | 'wentBackTo'>();
typeOf(restored.replacedError).is<ErrorBody | undefined>();
typeOf(keysOf(await torpor.signal(vm, 'go'))).is<keyof Vm | 'wasWaiting'>();

// @ts-expect-error The VM is an argument, not an option.
await torpor.evict(vm, { vm });
// @ts-expect-error The option is `memoryMib`.
await torpor.create(vm, { memory: 512 });
// @ts-expect-error A size is not a boolean.
await torpor.update(vm, { memoryMib: true });
// @ts-expect-error A snapshot's name is `name`.
await torpor.snapshot(vm, { snapshot: 's' });
// @ts-expect-error `verdict` is required.
await torpor.judge(vm, { score: 1 });
// @ts-expect-error `list` takes no options.
await torpor.list({ label: 'a' });
