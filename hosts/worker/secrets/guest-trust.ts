// Makes a guest trust the fleet's certificate authority. Most programs read the system's bundle when they start. Node and
// Python read the authority's own file when they connect (see hosts/guest/startup/), so a running agent needs no restart.
import { BUSYBOX } from '../../../schemas/guest/tools.js';
import type { Guest } from '../machines/guest.js';
import type { Services } from '../services.js';

/** `update-ca-certificates` keeps what is in this folder. The file is written last, and marks the work as done. */
const FOLDER = '/usr/local/share/ca-certificates';
/** The bundles of Debian and Alpine, of Red Hat, and of SUSE. */
const BUNDLES = [
  '/etc/ssl/certs/ca-certificates.crt',
  '/etc/pki/tls/certs/ca-bundle.crt',
  '/etc/ssl/ca-bundle.pem',
];

// A wake waits for this, so the usual case starts no further program.
const INSTALL = `
{ read -r _; read -r line; } 2>/dev/null < ${FOLDER}/torpor.crt && [ "$line" = "$2" ] && exit
${BUSYBOX} mkdir -p ${FOLDER} /etc/ssl/certs
for bundle in ${BUNDLES.join(' ')}; do
  if [ -f $bundle ] || [ $bundle = ${BUNDLES[0] ?? ''} ]; then printf '\\n%s\\n' "$1" >> $bundle; fi
done
printf '%s\\n' "$1" > ${FOLDER}/torpor.crt`;

/** A guest with a full disk must still wake, so a failure there is only logged, and gives false. */
export async function installAuthority(
  { authority, log }: Pick<Services, 'authority' | 'log'>,
  guest: Guest,
): Promise<boolean> {
  const certificate = (await authority.certificate()).trim();
  // The first line after the heading has the certificate's random serial number.
  const [, firstLine = ''] = certificate.split('\n');
  const outcome = await guest.runInternalProgram([
    BUSYBOX,
    'sh',
    '-ec',
    INSTALL,
    'sh',
    certificate,
    firstLine,
  ]);
  if (outcome?.exitCode !== 0)
    log.warn(
      { exitCode: outcome?.exitCode },
      'A guest could not be made to trust the certificates for its bound secrets.',
    );
  return outcome?.exitCode === 0;
}
