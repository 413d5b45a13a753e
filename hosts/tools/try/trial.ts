export { LocalAgent as Trial } from './local-agent.js'; // SHIM
