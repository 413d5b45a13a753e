/** The options of a test that takes too long for `npm test`. */
export const SLOW = { skip: !process.env.TORPOR_TEST_ALL && 'slow: "npm run test:all" runs it' };
