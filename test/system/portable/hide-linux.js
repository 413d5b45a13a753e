// A preload that makes this process look like one on PRETEND, such as "darwin arm64", where the packages
// in ABSENT are not installed. Under a folder named "caseless", names ignore case as they do there.
import fs from 'node:fs/promises';
import { register, syncBuiltinESMExports } from 'node:module';

const [platform, arch] = process.env.PRETEND.split(' ');
Object.defineProperties(process, { platform: { value: platform }, arch: { value: arch } });

const hooks = `export function resolve(name, context, next) {
  if (${JSON.stringify(process.env.ABSENT.split(' '))}.includes(name)) throw new Error('Cannot find package ' + name);
  return next(name, context);
}`;
register(`data:text/javascript,${encodeURIComponent(hooks)}`);

const fold = (path) =>
  typeof path === 'string' ? path.replace(/\/caseless\/.*/, (rest) => rest.toLowerCase()) : path;
for (const name of ['stat', 'lstat', 'rename']) {
  const real = fs[name];
  fs[name] = async (...args) => {
    const stats = await real(...args.map(fold));
    if (platform === 'win32' && typeof stats?.mode === 'number') stats.mode = (stats.mode & ~0o777) | 0o666;
    return stats;
  };
}
if (platform === 'win32')
  for (const name of ['getuid', 'geteuid', 'getgid', 'getegid', 'getgroups']) delete process[name];
syncBuiltinESMExports();
