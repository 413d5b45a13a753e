// A small internet, for a test that is isolated. The test's own namespace is the host, with a public address and a
// resolver on loopback. A second namespace has every other address.
import { spawn } from 'node:child_process';
import { createSocket } from 'node:dgram';
import { once } from 'node:events';
import { mkdir, readFile, writeFile } from 'node:fs/promises';
import { createServer as createHttpServer } from 'node:http';
import { connect, createServer } from 'node:net';
import { join } from 'node:path';
import { fileURLToPath } from 'node:url';
import { after } from 'node:test';
import { execa } from 'execa';
import { unshareProgram } from '#dist/hosts/programs/user-namespace.js';
import { makeFolder, removeFolder } from '../../support/folders.js';
import { TestHost } from '../../support/test-host.js';
import { useWorld } from '../../support/world.js';

export const HOST = '203.0.113.1';
export const PUBLIC = ['198.51.100.10', '198.51.100.200'];
export const PRIVATE = ['10.7.0.5', '10.8.0.5', '172.20.0.5', '192.168.7.5', '100.64.0.5'];
/** Something listens on this port of every address. */
export const OPEN_PORT = 7000;
export const BUS_PORT = 4222;
/** `internet.service` answers the HTTP requests to this address. */
export const SERVICE = `${PUBLIC[0]}:8000`;
/** `internet.service` also answers the HTTPS requests for these names. */
const SERVICE_NAMES = ['api.openai.com', 'api.anthropic.com', 'service.test', 'a.wild.test'];
const NAMES = ['model.test', 'git.test', 'registry.npmjs.org', 'pypi.org', ...SERVICE_NAMES];

/** A world whose host reaches its bus at its own public address. `publish` puts files on the sites. */
export function useInternet(publish = undefined, agent = undefined) {
  const internet = new Internet();
  const world = useWorld({
    agent,
    async prepare() {
      await internet.start();
      await publish?.();
    },
    makeHost: (options) => internet.makeHost(options),
  });
  after(() => internet.stop());
  return { internet, world };
}

export class Internet {
  datagrams = [];
  /** The names that the host's resolver was asked for. */
  queries = [];
  service;
  #hasBus = false;
  #servers = [];
  #child;

  async start() {
    this.folder = await makeFolder();
    const sh = (script, prefix = []) => execa('env', [...prefix, 'sh', '-ec', script], { cwd: this.folder });
    await sh(`openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 2 -subj /CN=internet \
      -addext subjectAltName=${NAMES.map((name) => `DNS:${name}`).join()} -keyout key.pem -out cert.pem`);
    this.certificate = await readFile(join(this.folder, 'cert.pem'), 'utf8');

    const program = fileURLToPath(new URL('../../fixtures/internet.js', import.meta.url));
    this.#child = spawn(
      unshareProgram(),
      ['--net', process.execPath, program, this.folder, ...SERVICE_NAMES],
      {
        stdio: ['ignore', 'ignore', 'inherit', 'ipc'],
      },
    );
    await once(this.#child, 'message');
    this.#child.on('message', ({ datagram }) => this.datagrams.push(datagram.trim()));
    await sh(`ip link add out type veth peer name in netns ${this.#child.pid}
      ip address add ${HOST}/24 dev out; ip link set out up; ip route add default via 203.0.113.2
      echo nameserver 127.0.0.53 > resolv.conf; mount --bind resolv.conf /etc/resolv.conf`);
    await sh(
      `ip link set lo up; ip link set in up
      for address in 203.0.113.2/24 ${[...PUBLIC, ...PRIVATE].join(' ')}; do ip address add $address dev in; done`,
      ['nsenter', `--net=/proc/${this.#child.pid}/ns/net`],
    );

    const resolver = createSocket('udp4', (query, { address, port }) =>
      resolver.send(answerQuery(query, this.queries), port, address),
    );
    this.#servers.push(
      resolver.bind(53, '127.0.0.53'),
      createHttpServer({ keepAliveTimeout: 600_000 }, (request, response) =>
        this.service(request, response),
      ).listen(join(this.folder, 'service.sock')),
      createServer((socket) => socket.on('error', () => {}).end()).listen(OPEN_PORT, '0.0.0.0'),
    );
  }

  /** A host that reaches its bus at its own public address. */
  makeHost(options) {
    const url = new URL(options.url);
    if (!this.#hasBus) this.forwardBus(Number(url.port));
    url.host = `${HOST}:${BUS_PORT}`;
    return new TestHost({ ...options, url: url.href });
  }

  forwardBus(port) {
    this.#hasBus = true;
    const forward = (near) => {
      const far = connect(port, '127.0.0.1');
      near
        .on('error', () => far.destroy())
        .pipe(far.on('error', () => near.destroy()))
        .pipe(near);
    };
    this.#servers.push(createServer(forward).listen(BUS_PORT, HOST));
  }

  /** Has `path` served under the name `site`. Returns the file. */
  async serve(site, path, content) {
    const file = join(this.folder, site, path);
    await mkdir(join(file, '..'), { recursive: true });
    if (content !== undefined) await writeFile(file, content);
    return file;
  }

  /** From now on, the site answers only requests with this `Authorization`. */
  protect(site, authorization) {
    return writeFile(join(this.folder, `${site}.authorization`), authorization);
  }

  async stop() {
    this.#child?.kill();
    for (const server of this.#servers) server.close();
    await removeFolder(this.folder);
  }
}

/** The first public address for each of our names, and a private one for any other. */
function answerQuery(query, queries) {
  const end = query.indexOf(0, 12);
  const name = query.toString('latin1', 13, end).replace(/[^\w-]/g, '.');
  queries.push(name);
  const address = NAMES.includes(name) ? PUBLIC[0] : PRIVATE[0];
  const isForAddress = query.readUInt16BE(end + 1) === 1;
  const header = [query[0], query[1], 0x81, 0x80, 0, 1, 0, isForAddress ? 1 : 0, 0, 0, 0, 0];
  const record = [0xc0, 12, 0, 1, 0, 1, 0, 0, 0, 60, 0, 4, ...address.split('.').map(Number)];
  return Buffer.concat([
    Buffer.from(header),
    query.subarray(12, end + 5),
    Buffer.from(isForAddress ? record : []),
  ]);
}
