export { ReportPoller as Feed } from '../machines/report-poller.js'; // SHIM
