// Runs the test files under the given paths, or all of them, once the guest's template is in the cache.
import { mkdtempSync, readdirSync, rmSync, statSync } from 'node:fs';
import { availableParallelism, tmpdir } from 'node:os';
import { join } from 'node:path';
import { execa } from 'execa';
import { QemuDriver } from '../dist/hosts/drivers/qemu/driver.js';
import { stopBulkThreads } from '../dist/hosts/extents/bulk.js';
import { bakeTemplate } from '../dist/hosts/worker/bake.js';
import { DEFAULT_MAX_MEMORY_MIB } from '../dist/hosts/worker/boot.js';
import { newToken } from '../dist/hosts/worker/guest.js';
import { interruption } from '../dist/src/cli/interrupt.js';

const scratch = mkdtempSync(join(tmpdir(), 'torpor-'));
try {
  await bakeTemplate({
    driver: await QemuDriver.probe(),
    maxMemoryMib: DEFAULT_MAX_MEMORY_MIB,
    machineFolder: join(scratch, newToken()),
    progress: (text) => console.error(`${text}...`),
    signal: interruption(),
  });
} finally {
  await stopBulkThreads();
  rmSync(scratch, { recursive: true, force: true });
}

const paths = process.argv.length > 2 ? process.argv.slice(2) : ['test'];
const files = paths
  .flatMap((path) =>
    statSync(path).isFile() ? [path] : readdirSync(path, { recursive: true }).map((name) => join(path, name)),
  )
  .filter((path) => path.endsWith('.test.js'));
const flags = ['--test', '--test-reporter=spec', `--test-concurrency=${Math.min(availableParallelism(), 4)}`];
const { failed } = await execa(process.execPath, [...flags, ...files], { stdio: 'inherit', reject: false });
process.exitCode = failed || files.length === 0 ? 1 : 0;
