// npm takes the nearest folder with a node_modules for its project, and "/" has one, for `torpor/agent`.
// An install in a new folder would fail, or land in "/". So in npm and npx, `fs.stat` is patched to hide /node_modules.
import fs from 'node:fs';

const HIDDEN = '/node_modules';
/** A path that cannot exist, as /dev/null is not a folder. */
const ABSENT = '/dev/null/node_modules';

export function hideRootFromNpm(): void {
  if (!/\/np[mx](-cli\.js)?$/.test(process.argv[1] ?? '')) return;
  // npm 7 and 8 use `fs.stat`, and later ones use `fs.promises.stat`.
  fs.stat = hiding(fs.stat);
  fs.promises.stat = hiding(fs.promises.stat);
}

function hiding<Stat extends object>(stat: Stat): Stat {
  return new Proxy(stat, {
    apply: (target, self, [path, ...rest]: unknown[]): unknown =>
      Reflect.apply(target as () => unknown, self, [path === HIDDEN ? ABSENT : path, ...rest]),
  });
}
