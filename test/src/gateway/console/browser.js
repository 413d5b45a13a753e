import { chromium } from 'playwright-core';

const QUIET = ['background-networking', 'component-update', 'sync', 'quic'].map(
  (what) => `--disable-${what}`,
);

export function launchBrowser(...args) {
  return chromium.launch({
    executablePath: process.env.CHROMIUM_BIN || '/usr/bin/chromium',
    args: [...QUIET, '--no-first-run', ...args],
  });
}
