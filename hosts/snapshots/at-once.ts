/** Works on `width` items at a time. On a failure no more are begun, and nothing is still at work when this returns. */
export async function atOnce<T>(
  width: number,
  items: Iterable<T> | AsyncIterable<T>,
  work: (item: T) => Promise<void>,
): Promise<void> {
  // A loop that fails closes the generator, which ends the other loops.
  const shared = (async function* () {
    yield* items;
  })();
  const drain = async (): Promise<void> => {
    for await (const item of shared) await work(item);
  };
  for (const outcome of await Promise.allSettled(Array.from({ length: width }, drain))) {
    if (outcome.status === 'rejected') throw outcome.reason;
  }
}
