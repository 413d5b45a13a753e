/**
 * Runs `work` on up to `limit` items at a time. After a failure it starts no more, and unlike p-map it waits for the
 * running ones before it throws. Callers then remove the folder, or release the lease, that the work was using.
 */
export async function forEachConcurrently<T>(
  limit: number,
  items: Iterable<T> | AsyncIterable<T>,
  work: (item: T) => Promise<void>,
): Promise<void> {
  // A loop that fails closes the shared generator, which ends the other loops.
  const shared = (async function* () {
    yield* items;
  })();
  const drain = async (): Promise<void> => {
    for await (const item of shared) await work(item);
  };
  for (const result of await Promise.allSettled(Array.from({ length: limit }, drain))) {
    if (result.status === 'rejected') throw result.reason;
  }
}

/** Like `Promise.all`, but after a failure it waits for the others before it throws, for the same reason. */
export async function allOrFirstError<T extends readonly unknown[] | []>(
  steps: T,
): Promise<{ -readonly [Index in keyof T]: Awaited<T[Index]> }> {
  await Promise.allSettled(steps);
  return Promise.all(steps);
}
