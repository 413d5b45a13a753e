// Writes OpenSSL settings that add the provider of random/provider.c to those that a program would have read.
import {
  lstatSync,
  mkdirSync,
  readFileSync,
  readlinkSync,
  renameSync,
  statSync,
  writeFileSync,
} from 'node:fs';
import { dirname, join, resolve } from 'node:path';

const FOLDER = '/run/torpor/openssl';
const USER_ROOT = '/proc/1/root';
const PROVIDER = '/run/system/torpor/random.so';
const USUAL_FILE = '/etc/ssl/openssl.cnf';
/** Where Debian's, Red Hat's and the others' OpenSSL look. */
const IMAGE_FILES = ['/usr/lib/ssl/openssl.cnf', '/etc/pki/tls/openssl.cnf', USUAL_FILE];
const MOST_BYTES = 256 * 1024;
const MOST_LINKS = 8;

interface Settings {
  path: string;
  /** Missing if there is no such file yet. */
  text: string | undefined;
  isImages: boolean;
}

/** By the user's OPENSSL_CONF, or `undefined` for the image's own settings. */
const written = new Map<string | undefined, { name: string; base: string }>();

/** Returns the value for OPENSSL_CONF. `own` is the value that the user gave it. */
export function opensslConf(own: string | undefined): string | undefined {
  if (own?.startsWith(FOLDER)) return own;
  const base = own === undefined ? imageSettings() : { path: own, text: read(own), isImages: false };
  // A FIPS provider must supply the generator, too.
  if (/^[^#\n]*\bfips\s*=/m.test(base.text ?? '')) return own;
  const before = written.get(own);
  const now = {
    name: before?.name ?? (own === undefined ? 'image' : `own-${written.size}`),
    base: JSON.stringify(base),
  };
  const file = join(FOLDER, `${now.name}.cnf`);
  if (before?.base !== now.base) {
    try {
      mkdirSync(FOLDER, { recursive: true });
      for (const [path, lines] of filesFor(file, base)) {
        writeFileSync(`${path}.next`, `${lines.join('\n')}\n`);
        renameSync(`${path}.next`, path);
      }
    } catch (error) {
      // If /run/torpor is full, the command that would empty it must still start.
      console.error(error);
      return before ? file : own;
    }
    written.set(own, now);
  }
  return file;
}

function filesFor(file: string, { path, text, isImages }: Settings): [string, string[]][] {
  const include = path === '' ? '' : `.include = "${path.replace(/["\\]/g, '\\$&').replaceAll('\n', '')}"`;
  const sectionFor = (program: string): string | undefined =>
    new RegExp(`^\\s*${program}_conf\\s*=\\s*([\\w.-]+)`, 'm').exec(text ?? '')?.[1];
  const sections = {
    openssl: sectionFor('openssl') ?? 'openssl_init',
    nodejs: sectionFor('nodejs') ?? 'torpor_init',
  };
  const forVersion3 = [
    '.pragma = dollarid:off',
    ...Object.entries(sections).map(([program, section]) => `${program}_conf = ${section}`),
    // OpenSSL drops what follows the dot, so these are run beside any `providers` and `random` of the base.
    ...Object.values(sections).map(
      (section) => `[${section}]\nproviders.torpor = torpor_providers\nrandom.torpor = torpor_random`,
    ),
    // Once any provider is activated, the default one no longer loads by itself.
    '[torpor_providers]\ndefault = torpor_default\ntorpor = torpor_provider',
    '[torpor_default]\nactivate = 1',
    `[torpor_provider]\nmodule = ${PROVIDER}\nactivate = 1`,
    '[torpor_random]\nproperties = ?provider=torpor',
    '[default]',
    include,
    // A static program cannot load the provider, and a wheel's own OpenSSL may not know the image's options.
    '[default]\nconfig_diagnostics = 0',
  ];
  // OpenSSL 1.1 fails on `providers`, so it does not run settings that were made for version 3.
  const isForVersion3 = isImages && (text?.includes('provider') ?? true);
  const forVersion1 = [
    isImages && text === undefined ? '' : include,
    isForVersion3 ? '[default]\nopenssl_conf = torpor_nothing\n[torpor_nothing]' : '',
  ];
  // OpenSSL 1.0 cannot include a file, so it gets a copy. Its settings are the only ones that never mention `.include`.
  const copy = isImages && !isForVersion3 && !text?.includes('.include') ? text : undefined;
  return [
    [`${file}$torpor`, forVersion3],
    [`${file}-1.1`, forVersion1],
    // Only version 3 knows this pragma, which makes "$" a plain character. So each version includes its own file.
    [file, [copy ?? '', '[default]', 'torpor = -1.1', '.pragma = dollarid:on', `.include = ${file}$torpor`]],
  ];
}

function imageSettings(): Settings {
  for (const path of IMAGE_FILES) {
    const text = read(path);
    if (text !== undefined) return { path, text, isImages: true };
  }
  // A command may install it.
  return { path: USUAL_FILE, text: undefined, isImages: true };
}

/** The kernel would follow an absolute link from the supervisor's root, and not from the user's. */
function read(path: string, links = 0): string | undefined {
  const file = join(USER_ROOT, path);
  try {
    if (!path.startsWith('/') || links > MOST_LINKS) return undefined;
    if (lstatSync(file).isSymbolicLink()) return read(resolve(dirname(path), readlinkSync(file)), links + 1);
    const found = statSync(file);
    return found.isFile() && found.size <= MOST_BYTES ? readFileSync(file, 'utf8') : undefined;
  } catch {
    return undefined;
  }
}
