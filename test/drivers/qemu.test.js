import { driverSuite } from './driver-suite.js';

driverSuite({ module: import.meta.resolve('#dist/hosts/drivers/qemu/driver.js'), name: 'QemuDriver' });
