export const [MAC, WINDOWS] = ['darwin arm64', 'win32 x64'];

/** The variables of a Node process on that platform, with no programs and no native modules. */
export function elsewhere(platform, absent = 'koffi better-sqlite3') {
  const preload = new URL('hide-linux.js', import.meta.url);
  return { PRETEND: platform, ABSENT: absent, PATH: '', NODE_OPTIONS: `--import=${preload.href}` };
}
