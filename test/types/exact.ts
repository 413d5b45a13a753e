// The assertions of the type tests. A failed one is a compile error.
import type { Torpor } from 'torpor';

export declare const torpor: Torpor;

/** Unlike assignability, this tells `any` from other types, and an optional field from a required one. */
// eslint-disable-next-line @typescript-eslint/no-unnecessary-type-parameters
type IsSame<A, B> = (<T>() => T extends A ? 1 : 2) extends <T>() => T extends B ? 1 : 2 ? true : false;

/** `typeOf(value).is<T>()` compiles only if the value's type is exactly `T`. */
export declare function typeOf<Actual>(value: Actual): {
  is<Expected>(...mismatch: IsSame<Actual, Expected> extends true ? [] : [never]): void;
};

export declare function keysOf<T>(value: T): keyof T;

declare const anything: ReturnType<typeof JSON.parse>;
declare const optional: { a?: string };
// @ts-expect-error `any` is not `string`.
typeOf(anything).is<string>();
// @ts-expect-error An optional field is not a required one.
typeOf(optional).is<{ a: string }>();
