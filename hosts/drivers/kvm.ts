import { access, constants, readFile } from 'node:fs/promises';

/** Why KVM cannot be used, if it cannot. A /dev/kvm that opens is not enough. */
export async function kvmObstacle(): Promise<string | undefined> {
  const succeeds = (check: Promise<void>): Promise<boolean> =>
    check.then(
      () => true,
      () => false,
    );
  if (await succeeds(access('/sys/module/kvm_pvm')))
    return '/dev/kvm is backed by PVM, which ordinary kernels cannot use';
  if (!/^flags\s*:.*\b(vmx|svm)\b/m.test(await readFile('/proc/cpuinfo', 'utf8'))) {
    return 'the CPU shows neither vmx nor svm';
  }
  if (!(await succeeds(access('/dev/kvm', constants.R_OK | constants.W_OK)))) {
    return '/dev/kvm is missing or not open to this user (join the group "kvm")';
  }
  return undefined;
}
