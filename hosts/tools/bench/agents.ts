// The agents that the benchmark wakes. Each counts its messages, as examples/counter.cjs does without a library.

/** An agent and its floor each answer this many messages before they are measured. */
export const WARM_UP_MESSAGES = 20;

const NODE = `let count = 0;
require('torpor/agent').serve((message) => \`\${message.text()} is message \${++count} for process \${process.pid}\`);`;

const PYTHON = `import itertools, os, torpor_agent
counts = itertools.count(1)
torpor_agent.serve(lambda message: f"{message.text()} is message {next(counts)} for process {os.getpid()}")`;

export const LIBRARY_AGENTS = { node: ['node', '-e', NODE], python: ['python3', '-c', PYTHON] };
