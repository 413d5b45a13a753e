// The rules for imports, which `npm run lint` enforces. An import of a type counts like any other.

/** Each folder, and the others that it may import. All may import `schemas`. See "Layout" in docs/architecture.md. */
const LAYOUT = {
  schemas: [],
  'src/lifecycle': [],
  'src/bus': ['src/lifecycle'],
  'src/supervisor': [],
  'src/tunnel': [],
  'src/http': [],
  'src/client': ['src/bus', 'src/tunnel'],
  'src/access': ['src/client'],
  'src/tracing': [],
  'src/gateway': ['src/access', 'src/client', 'src/http', 'src/tracing'],
  'src/audit': ['src/client'],
  'src/cli': [
    'src/client',
    'src/gateway',
    'src/audit',
    'src/bus',
    'hosts/worker',
    'hosts/tools',
    'hosts/snapshots',
  ],
  'hosts/programs': [],
  'hosts/guest': ['src/supervisor', 'src/tunnel'],
  'hosts/network': ['src/http', 'hosts/programs'],
  'hosts/image': ['hosts/programs', 'hosts/snapshots/extents'],
  'hosts/drivers': ['hosts/programs', 'hosts/snapshots/extents', 'hosts/image', 'hosts/network'],
  'hosts/snapshots/extents': [],
  'hosts/snapshots/(format|stores|cache)': ['hosts/snapshots/extents'],
  'hosts/snapshots/collection': ['hosts/snapshots', 'src/bus'],
  'hosts/worker': [
    'src/lifecycle',
    'src/supervisor',
    'src/bus',
    'src/tracing',
    'hosts/guest/channel',
    'hosts/snapshots',
    'hosts/drivers',
    'hosts/network',
    'hosts/image',
  ],
  'hosts/tools': ['src/lifecycle', 'src/supervisor', 'src/bus', 'src/client', 'src/tunnel', 'hosts'],
};

const inside = (...folders) => `^(${folders.join('|')})/`;
const npmPackage = (...names) => `(^|/)node_modules/(${names.join('|')})/`;
const rule = (name, from, to) => ({ name, severity: 'error', from, to });

export default {
  forbidden: [
    rule('no-cycle', {}, { circular: true }),
    ...Object.entries(LAYOUT).map(([folder, allowed]) =>
      rule(
        'layout',
        { path: inside(folder) },
        { path: inside('src', 'hosts'), pathNot: inside(folder, ...allowed) },
      ),
    ),
    rule('only-the-bus-knows-nats', { pathNot: inside('src/bus') }, { path: npmPackage('@nats-io', 'nats') }),
    rule(
      'only-the-bus-names-streams-and-subjects',
      { pathNot: inside('src/bus') },
      { path: '^src/bus/(storage/|streams/(definitions|subjects))' },
    ),
    rule(
      'only-transitions-change-a-record',
      { pathNot: inside('src/lifecycle/transitions') },
      { path: 'transitions/make-change' },
    ),
    rule(
      'sql-stays-in-two-folders',
      { pathNot: inside('hosts/worker/database', 'src/audit', 'hosts/tools/local') },
      { path: npmPackage('better-sqlite3') },
    ),
    rule(
      'the-lifecycle-does-no-io',
      { path: inside('src/lifecycle') },
      { pathNot: [inside('src/lifecycle', 'schemas'), npmPackage('croner', 'cloudevents')] },
    ),
    // It takes hashes from `crypto`, and the names of statuses from `http`.
    rule(
      'the-supervisor-does-no-io',
      { path: inside('src/supervisor') },
      { pathNot: [inside('src/supervisor', 'schemas'), npmPackage('zod'), '^(crypto|http)$'] },
    ),
  ],
  options: {
    tsPreCompilationDeps: true,
    doNotFollow: { path: 'node_modules' },
    enhancedResolveOptions: {
      exportsFields: ['exports'],
      conditionNames: ['import', 'require', 'node', 'default'],
    },
  },
};
