import { mkdir, writeFile } from 'node:fs/promises';
import { dirname, join } from 'node:path';
import { execa } from 'execa';

/** Makes `base.tar` in `folder`: an image whose only program is a static BusyBox. It has no C library and no /bin/sh. */
export async function makeBareImage(folder, kind = 'oci-archive') {
  const script = `
    mkdir -p tree/opt; cp /bin/busybox tree/opt/
    umoci init --layout layout; umoci new --image layout:base; umoci insert --image layout:base tree/opt /opt
    umoci config --image layout:base --config.env FROM_IMAGE=yes --config.workingdir /srv
    skopeo copy --quiet oci:layout:base ${kind}:base.tar`;
  await execa('fakeroot', ['sh', '-ec', script], { cwd: folder });
}

export async function writeFiles(folder, files) {
  for (const [name, content] of Object.entries(files)) {
    await mkdir(dirname(join(folder, name)), { recursive: true });
    await writeFile(join(folder, name), content);
  }
  return folder;
}

/** Its agent notes each message in /data, runs one that starts with "!", and answers with its release and its notes. */
export function botFiles(release, { base = '{ archive: base.tar }', setup = 'echo "set up in $PWD"' } = {}) {
  return {
    'app/agent.sh': `read -r text
      case $text in '!'*) eval "\${text#!}"; exit;; esac
      echo "$text" >> /data/notes
      echo ${release} $(/opt/busybox cat /data/notes)`,
    'torpor.yaml': `name: bot
base: ${base}
files: { app: /app }
setup: ${JSON.stringify(setup.split('\n'))}
command: torpor-each /opt/busybox sh /app/agent.sh
ready: { command: test ! -e /data/poison, timeout: 5s }
keepalive: 1h
maxMemoryMib: 128
diskMib: 128
`,
  };
}
