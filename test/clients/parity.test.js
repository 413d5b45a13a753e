// The Python client has what the TypeScript SDK has, and its generated files are fresh.
import assert from 'node:assert/strict';
import { join } from 'node:path';
import { test } from 'node:test';
import ts from 'typescript';
import { BUS_VERSION } from '#dist/src/bus/streams/version.js';
import { TorporError } from 'torpor';
import { ROOT, runPython } from '../../scripts/python.js';

/** Python's name where it is not the same in snake case, or null where docs/python.md says that it has none. */
const RENAMED = { 'Subscription.ended': 'wait', 'Files.watchDir': null, 'Branch.signal': 'is_stopped' };
const snake = (name) => name.replace(/[A-Z]/g, (letter) => `_${letter.toLowerCase()}`);

async function evaluate(expression) {
  const program = `import json, typing, torpor; from torpor._generated import sync; print(json.dumps(${expression}))`;
  return JSON.parse((await runPython(['-c', program])).stdout);
}

/** The SDK's functions and error classes, and the members of each type with methods that they lead to. */
function publicSurface() {
  const entry = join(ROOT, 'src/client/index.ts');
  const program = ts.createProgram([entry], {
    module: ts.ModuleKind.NodeNext,
    strict: true,
    skipLibCheck: true,
  });
  const checker = program.getTypeChecker();
  const exported = checker.getExportsOfModule(checker.getSymbolAtLocation(program.getSourceFile(entry)));
  const classes = {};
  const isPublic = ({ name, valueDeclaration }) =>
    /^[a-z]/.test(name) &&
    !(valueDeclaration && ts.getCombinedModifierFlags(valueDeclaration) & ts.ModifierFlags.Private);
  const visit = (type, name = type.symbol?.name) => {
    const file = type.symbol?.declarations?.[0].getSourceFile().fileName ?? '';
    if (!file.includes('/src/client/') || name in classes || /(Options|Setup|Error)$/.test(name)) return;
    const members = type.getProperties().filter(isPublic);
    const types = members.map((member) => checker.getTypeOfSymbol(member));
    if (!types.some((each) => each.getCallSignatures().length > 0)) return;
    classes[name] = members.map((member) => member.name);
    for (const [index, each] of types.entries()) {
      // An object with no type name, such as `pty`, is named after its property.
      visit(
        each,
        each.symbol?.name === '__object'
          ? members[index].name.replace(/^./, (first) => first.toUpperCase())
          : undefined,
      );
      for (const signature of each.getCallSignatures())
        visit(checker.getAwaitedType(signature.getReturnType()) ?? each);
    }
  };
  for (const symbol of exported) visit(checker.getDeclaredTypeOfSymbol(checker.getAliasedSymbol(symbol)));
  return classes;
}

test('each public function, class and method of the SDK is in the sync and the async Python client', async () => {
  const classes = publicSurface();
  for (const name of [
    'Torpor',
    'VmHandle',
    'Commands',
    'Files',
    'Pty',
    'OutboundLetters',
    'Terminal',
    'Reply',
  ])
    assert.ok(name in classes, name);
  const members = (owner) =>
    `[*dir(${owner}), *(name for base in ${owner}.__mro__ for name in vars(base).get("__annotations__", ()))]`;
  const python = await evaluate(
    `{name: ${members('each')} for name, each in (vars(torpor) | vars(sync)).items() if isinstance(each, type)}`,
  );
  const missing = Object.entries(classes).flatMap(([owner, names]) =>
    names.flatMap((name) => {
      const { [`${owner}.${name}`]: wanted = snake(name) } = RENAMED;
      // The generator names an async class with a leading underscore. A plain result has one class for both.
      const twins = [python[owner], python[`_${owner}`] ?? python[owner]];
      return wanted === null || twins.every((twin) => twin?.includes(wanted)) ? [] : [`${owner}.${wanted}`];
    }),
  );
  const exported = await evaluate('torpor.__all__');
  for (const name of Object.keys(await import('torpor')))
    if (!exported.includes(/^[A-Z]/.test(name) ? name : snake(name))) missing.push(name);
  assert.deepEqual(missing, []);
});

test('the bus version, and which errors are retryable, are the same in both', async () => {
  assert.equal(await evaluate('torpor._bus.records.BUS_VERSION'), BUS_VERSION);
  const codes =
    '[code for part in typing.get_args(torpor._errors.ErrorCode) for code in typing.get_args(part)]';
  const retryable = Object.entries(
    await evaluate(`{code: torpor.TorporError(code).retryable for code in ${codes}}`),
  );
  assert.ok(retryable.length > 10);
  assert.deepEqual(
    retryable,
    retryable.map(([code]) => [code, new TorporError(code).retryable]),
  );
});

test('the generated Python files are fresh (if not, run "npm run schemas")', async () => {
  const { exitCode, stderr } = await runPython(['clients/python/tools/generate.py', '--check'], {
    reject: false,
  });
  assert.equal(exitCode, 0, stderr);
});
