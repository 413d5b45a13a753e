// Reads what this host's CPU offers, and checks whether KVM works.
import { closeSync, constants, openSync } from 'node:fs';
import { readFile } from 'node:fs/promises';
import { messageOf } from '../../schemas/errors.js';
import { ioctl } from '../snapshots/extents/syscalls.js';
import { isAccessible } from '../programs/search.js';

const KVM_CREATE_VM = 0xae01;

export interface HostCpu {
  vendor: string;
  name: string;
  /** Family, model and stepping, such as `6/85/7`. */
  signature: string;
  flags: string[];
  addressBits: number;
}

export async function readHostCpu(): Promise<HostCpu> {
  const text = await readFile('/proc/cpuinfo', 'utf8');
  const field = (name: string): string => new RegExp(`^${name}\\s*: (.*)`, 'm').exec(text)?.[1] ?? '';
  return {
    vendor: field('vendor_id'),
    name: field('model name'),
    signature: ['cpu family', 'model', 'stepping'].map(field).join('/'),
    flags: field('flags').split(' '),
    addressBits: Number.parseInt(field('address sizes')),
  };
}

/** Returns why KVM cannot be used, if so. It makes an empty VM, because /dev/kvm may open and still not work. */
export async function kvmObstacle(): Promise<string | undefined> {
  if (await isAccessible('/sys/module/kvm_pvm'))
    return '/dev/kvm is backed by PVM, which ordinary kernels cannot use';
  const { flags } = await readHostCpu();
  if (!flags.includes('vmx') && !flags.includes('svm')) return 'the CPU shows neither vmx nor svm';
  if (!(await isAccessible('/dev/kvm', constants.R_OK | constants.W_OK)))
    return '/dev/kvm is missing or not open to this user (join the group "kvm")';
  const opened: number[] = [];
  try {
    const kvm = openSync('/dev/kvm', 'r+');
    opened.push(kvm);
    opened.push(ioctl(kvm, KVM_CREATE_VM));
    return undefined;
  } catch (error) {
    return `/dev/kvm cannot make a VM (${messageOf(error)}), perhaps because another hypervisor runs`;
  } finally {
    opened.forEach(closeSync);
  }
}
