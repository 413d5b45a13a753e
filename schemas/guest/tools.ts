// The programs that every guest has, whatever its image. See hosts/guest/init/.
const FOLDER = '/run/system/torpor/bin';
export const BUSYBOX = `${FOLDER}/busybox`;
export const FILES = `${FOLDER}/torpor-files`;

/** Runs the best shell that the image has. It is named without a path, as people read it in a list of processes. */
export const SHELL = 'torpor-sh';

/** Starts an HTTP app, and posts each message to it. It is named without a path, as `torpor try` has its own. */
export const HTTP_BRIDGE = 'torpor-http';
