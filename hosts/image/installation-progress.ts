const PHASES: [line: RegExp, text: string][] = [
  [/^I: extracting archives/, "Installing Debian's base system"],
  [/^I: installing remaining packages/, "Downloading the guest's other packages"],
  [/^I: running --customize-hook/, 'Finishing the installation'],
];
const UNPACKING_REPORTS = 4;

/** Returns an execa transform that passes on the output of `mmdebstrap --verbose`, and reports its progress. */
export function followInstallation(progress: (text: string) => void): (line: unknown) => Generator {
  let isInstallingBase = true;
  let total = 0;
  let unpacked = 0;
  return function* (line) {
    const text = String(line);
    for (const [pattern, phase] of PHASES) if (pattern.test(text)) progress(phase);
    if (text.startsWith('I: installing remaining packages')) isInstallingBase = false;
    if (!isInstallingBase) total = Number(/(\d+) newly installed/.exec(text)?.[1] ?? total);
    if (total > 0 && text.startsWith('Unpacking ')) {
      if (unpacked % Math.ceil(total / UNPACKING_REPORTS) === 0)
        progress(`Unpacking package ${unpacked + 1} of ${total}`);
      if (++unpacked === total) progress(`Configuring ${total} packages`);
    }
    yield line;
  };
}
