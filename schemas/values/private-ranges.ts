/** Open only to an entry that lies within one of them. The last is the machine agent of Azure. */
export const PRIVATE_RANGES = [
  ...['10.0.0.0/8', '100.64.0.0/10', '169.254.0.0/16', '172.16.0.0/12', '192.168.0.0/16', '198.18.0.0/15'],
  '168.63.129.16',
];
