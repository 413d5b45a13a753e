import { execa } from 'execa';

/** Puts a git repository, an npm package and a wheel on the small internet. */
export async function publishPackages(internet) {
  const wheel = 'greet-1.0-py3-none-any.whl';
  const tarball = 'https://registry.npmjs.org/greet.tgz';
  const versions = { '1.0.0': { name: 'greet', version: '1.0.0', dist: { tarball } } };
  await internet.serve(
    'registry.npmjs.org',
    'greet',
    JSON.stringify({ name: 'greet', 'dist-tags': { latest: '1.0.0' }, versions }),
  );
  await internet.serve(
    'pypi.org',
    'simple/greet/index.html',
    `<!DOCTYPE html><a href="/${wheel}">${wheel}</a>`,
  );
  const script = `
    git init -q work; echo from git > work/file; head -c 2000000 /dev/urandom > work/large
    git -C work add .; git -C work -c user.name=test -c user.email=test@example.com commit -qm first
    git clone -q --bare work git.test/repo.git; git -C git.test/repo.git update-server-info

    mkdir package; echo '{"name":"greet","version":"1.0.0"}' > package/package.json; echo from npm > package/file
    tar czf registry.npmjs.org/greet.tgz package

    mkdir greet-1.0.dist-info; echo from pip > greet.py; touch greet-1.0.dist-info/RECORD
    printf 'Metadata-Version: 2.1\\nName: greet\\nVersion: 1.0\\n' > greet-1.0.dist-info/METADATA
    printf 'Wheel-Version: 1.0\\nRoot-Is-Purelib: true\\nTag: py3-none-any\\n' > greet-1.0.dist-info/WHEEL
    python3 -m zipfile -c pypi.org/${wheel} greet.py greet-1.0.dist-info`;
  await execa('sh', ['-ec', script], { cwd: internet.folder });
}
