import { addReleasedTemplate } from '../../../support/released-template.js';
import { testContract } from './suite.js';

testContract(addReleasedTemplate);
