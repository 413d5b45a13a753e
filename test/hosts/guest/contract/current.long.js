import { testContract } from './suite.js';

testContract(() => 'default');
