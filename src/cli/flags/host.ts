// The flags that `torpor up` and `torpor host run` share.
import { type Command, Option, type OptionValues } from '@commander-js/extra-typings';
import type { HostOptions } from '../../../hosts/worker/startup/host-options.js';
import { collectPair, integer } from './parsers.js';

type HostFlags = Omit<HostOptions, 'url' | 'dataDir' | 'log' | 'progress' | 'signal'>;

export function withHostFlags<T extends OptionValues>(command: Command<[], T>): Command<[], T & HostFlags> {
  command
    .option(
      '--store <location>',
      'where snapshots last, the same for all hosts: a folder or s3://BUCKET (default: "store" in the data folder)',
    )
    .option('--store-key <file>', 'encrypt the store with the key in this file')
    .option(
      '--memory-mib <n>',
      "for all this host's VMs together (default: 80% of its memory)",
      integer(128, 2 ** 24),
    )
    .option(
      '--cache-mib <n>',
      'the most disk for the snapshots of sleeping VMs, which wake faster from there; less is used as the disk fills (default: 20480)',
      integer(0, 2 ** 30),
    )
    .option(
      '--max-restores <n>',
      'how many VMs are restored at once (default: twice the cores)',
      integer(1, 1024),
    )
    .option(
      '--network-mbps <n>',
      'how many megabits a second each VM may send, and receive (default: 1000)',
      integer(1, 100_000),
    )
    .option(
      '--network-connections <n>',
      'how many TCP connections each VM may have open (default: 2048)',
      integer(1, 30_000),
    )
    .option('--label <name=value>', 'a label that VMs can ask for; repeatable', collectPair)
    .option(
      '--lease <duration>',
      'how long its VMs run on without the bus, before others may take them over (default: 15s)',
    )
    .option(
      '--drain-grace <duration>',
      'how long work in progress may go on when it is stopped (default: 10s)',
    )
    .option(
      '--gc-every <duration>',
      'how often what nothing needs is removed from the store, or "never" (default: 1h)',
    )
    .option('--listen <address>', 'serve /healthz, /readyz and /metrics there, as in 127.0.0.1:9464')
    .option(
      '--record <what>',
      'add to the events: "calls" for each command line and path, "messages" for each answer, or both with a comma',
      (text, earlier?: string[]) => [
        ...(earlier ?? []),
        ...text
          .toLowerCase()
          .split(/[\s,]+/)
          .filter(Boolean),
      ],
    )
    .option(
      '--max-memory-mib <n>',
      'the most memory that a VM of the default template may have (default: 1024)',
      integer(128, 65_536),
    )
    .option(
      '--secrets <file>',
      'where secrets come from, and which templates may have them (default: secrets.yaml in the data folder)',
    )
    .addOption(
      new Option('--driver <name>', 'what runs the VMs; "auto" is Firecracker wherever that works')
        .choices(['auto', 'firecracker', 'qemu'])
        .default('auto'),
    )
    .option(
      '--cpu <baseline>',
      'the CPU that new VMs see, so that hosts with fewer CPU features accept them: a QEMU model, or a Firecracker CPU template by name or path',
    );
  return command;
}
