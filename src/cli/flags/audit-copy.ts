import { join } from 'node:path';
import { Option } from '@commander-js/extra-typings';
import { torporHome } from '../../bus/connection/address.js';

export const dbOption = new Option('--db <file>', 'the copy (default: audit.sqlite in TORPOR_HOME)');

export function dbFileOf({ db }: { db?: string }): string {
  return db || join(torporHome(), 'audit.sqlite');
}
