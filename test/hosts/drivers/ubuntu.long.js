// An ordinary user on a machine that refuses user namespaces as Ubuntu does. Each test has a mount namespace of its own,
// with its own /etc and /usr/local/lib, and a `sudo` that notes its command and runs it with no more rights.
import assert from 'node:assert/strict';
import { mkdir, readFile, writeFile } from 'node:fs/promises';
import { join } from 'node:path';
import { test } from 'node:test';
import { fileURLToPath } from 'node:url';
import { execa } from 'execa';
import { unshareProgram } from '#dist/hosts/programs/user-namespace.js';
import { folderFor } from '../../support/folders.js';

// Two pipes would be read in no fixed order, so all output goes to one.
const SET_UP = `
exec 2>&1
shadow() {
  mkdir -p "$BIN/.real$1"; mount --rbind "$1" "$BIN/.real$1"; mount -t tmpfs tmpfs "$1"
  find "$BIN/.real$1" -mindepth 1 -maxdepth 1 ! -name torpor ! -name apparmor.d \\
    '(' -type l -exec cp -Pt "$1" {} + -o -exec ln -st "$1" {} + ')'
}
shadow /etc; shadow /usr/local/lib
sh "$0" "$BIN"
for unused in skopeo umoci newuidmap apt-get; do ln -s /bin/false "$BIN/$unused"; done
rm -f /etc/subuid; echo "$(id -un 1234 2>/dev/null || echo 1234):200000:65536" > /etc/subuid
exec /usr/bin/unshare --map-user=1234 --map-group=1234 env PATH="$BIN:$PATH" sh -ec "$1"`;
const pathOf = (name) => fileURLToPath(import.meta.resolve(name));
const DOCTOR = `'${process.execPath}' '${pathOf('#dist/src/cli/main.js')}' doctor`;
const DENIED = /AppArmor denies user namespaces.*torpor doctor --fix --allow-user-namespaces/;

/** Runs a shell script as that user. */
async function onUbuntu(t, script, sudo = 'exec "$@"') {
  const folder = await folderFor(t);
  const [bin, log] = [join(folder, 'bin'), join(folder, 'sudo.log')];
  await mkdir(bin);
  await writeFile(log, '');
  await writeFile(join(bin, 'sudo'), `#!/bin/sh\necho "sudo $*" >> '${log}'\n${sudo}`, { mode: 0o755 });
  const { all, exitCode } = await execa(
    unshareProgram(),
    ['--map-root-user', '--mount', 'sh', '-ec', SET_UP, pathOf('./ubuntu.sh'), script],
    {
      env: { BIN: bin, TORPOR_HOME: folder, TORPOR_ALLOW_USER_NAMESPACES: '0' },
      ...{ stdin: 'ignore', all: true, reject: false },
    },
  );
  return { all, exitCode, commands: (await readFile(log, 'utf8')).split('\n').filter(Boolean) };
}

const lineOf = (text, name) => text.split('\n').findLast((line) => new RegExp(`^\\w+ +${name} `).test(line));

test('with no terminal and no consent, doctor changes nothing, passes, and names the remedy', async (t) => {
  const unpack = `const { buildOciRoot } = await import("${pathOf('#dist/hosts/image/oci.js')}");
    await buildOciRoot({ archive: "none" }, "", "").catch(({ code, message }) => console.log(code, message))`;
  const { all, exitCode, commands } = await onUbuntu(
    t,
    `${DOCTOR} --fix; '${process.execPath}' --input-type=module -e '${unpack}'`,
  );
  assert.deepEqual([exitCode, commands], [0, []], all);
  assert.match(all, /left as it is.*TORPOR_ALLOW_USER_NAMESPACES=1/);
  assert.match(lineOf(all, 'network'), DENIED);
  assert.match(lineOf(all, 'OCI images'), DENIED);
  assert.match(all, /not_installed The host cannot unpack an OCI image: AppArmor denies/);
});

test('with consent it runs what it showed, VMs get a network, and the machine stays restricted', async (t) => {
  const { all, exitCode, commands } = await onUbuntu(
    t,
    `${DOCTOR} --fix --allow-user-namespaces
    stat -c 'copy: %a %u' /usr/local/lib/torpor/unshare-1234
    ! unshare --map-root-user true
    echo After a reboot; : > "$BIN/.loaded"; apparmor_parser --replace /etc/apparmor.d/*
    TORPOR_ALLOW_USER_NAMESPACES=1 ${DOCTOR} --fix`,
  );
  assert.equal(exitCode, 0, all);
  const [first, second] = all.split('After a reboot');
  assert.deepEqual(first.match(/(?<=^ {2})sudo .*/gm), commands);
  assert.equal(commands.length, 3);
  assert.match(first, /copy: 500 1234\nunshare: write failed/);
  for (const output of [first, second]) assert.match(lineOf(output, 'network'), /^ok/);
  assert.doesNotMatch(second, /AppArmor/);
});

test('on a terminal it asks, and only yes is consent', async (t) => {
  // A sudo that fails ends the run early.
  const refusing = 'echo a password is required >&2; exit 1';
  const answer = (text) => onUbuntu(t, `echo '${text}' | script -qec "${DOCTOR} --fix" /dev/null`, refusing);
  const [no, yes] = [await answer(''), await answer('y')];
  assert.deepEqual([no.exitCode, no.commands], [0, []], no.all);
  assert.match(no.all, /Run these commands\? \[y\/N\]/);
  assert.deepEqual(yes.commands, ['sudo tee /etc/apparmor.d/torpor']);
  assert.match(yes.all, /"sudo tee \S+" failed: a password is required/);
  assert.notEqual(yes.exitCode, 0);
});
