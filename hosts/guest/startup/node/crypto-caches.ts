// Patches `randomUUID` and `randomInt` of node:crypto, and Web Crypto's `randomUUID`. Node caches random bytes for them,
// so forks of a VM would hand out the same values. The caches cannot be emptied, so after a restore they are bypassed.
// node:crypto's original function is still called, to check the arguments.
import crypto from 'node:crypto';
import { restores } from './restores.js';

type Callback = (error: unknown, value?: number) => void;
type RandomFunction = (...args: unknown[]) => unknown;

const INTEGER_BYTES = 6;
const INTEGER_COUNT = 2 ** (8 * INTEGER_BYTES);
const { randomFillSync, randomUUID } = crypto;

export function bypassCryptoCaches(): void {
  const uuid = (): string => randomUUID({ disableEntropyCache: true });
  patchForRestores(crypto, 'randomUUID', (original, args) => {
    original(...args);
    return uuid();
  });
  patchForRestores(crypto, 'randomInt', (original, args) => {
    const [first = 0, second] = args.filter((argument) => typeof argument === 'number');
    const draw = (): number =>
      second === undefined ? integerBelow(first) : first + integerBelow(second - first);
    const withFreshValue = (callback: Callback): Callback => {
      return (error) => {
        if (error) callback(error);
        else callback(error, draw());
      };
    };
    const result = original(
      ...args.map((argument) =>
        typeof argument === 'function' ? withFreshValue(argument as Callback) : argument,
      ),
    );
    return result === undefined ? undefined : draw();
  });
  // Node 14 and older have no `webcrypto`.
  if ('webcrypto' in crypto)
    patchForRestores(Object.getPrototypeOf(crypto.webcrypto) as object, 'randomUUID', uuid);
}

/** Replaces `owner[name]` now. The replacement calls the original until the first restore, and then `afterRestore`. */
function patchForRestores(
  owner: object,
  name: string,
  afterRestore: (original: RandomFunction, args: unknown[]) => unknown,
): void {
  const original = Reflect.get(owner, name) as RandomFunction | undefined;
  if (original === undefined) return;
  const replacement = function (this: unknown, ...args: unknown[]): unknown {
    return restores() === 0 ? original.apply(this, args) : afterRestore(original, args);
  };
  Object.defineProperties(replacement, {
    name: { value: original.name },
    length: { value: original.length },
  });
  Reflect.set(owner, name, replacement);
}

/** Returns a uniform random integer. It draws again whenever a remainder would favour the low numbers. */
function integerBelow(end: number): number {
  for (;;) {
    const drawn = randomFillSync(Buffer.alloc(INTEGER_BYTES)).readUIntBE(0, INTEGER_BYTES);
    if (drawn < INTEGER_COUNT - (INTEGER_COUNT % end)) return drawn % end;
  }
}
