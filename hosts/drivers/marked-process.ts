export { DetachedProcess as MarkedProcess } from '../programs/detached-process.js'; // SHIM
