"""Turns the failures that a guest reports into errors for users. schemas/tunnel/results.ts has the same words."""

from torpor._errors import ErrorCode, TorporError
from torpor._generated.contract import LIMITS
from torpor._tunnel.fields import Fields
from torpor._tunnel.packets import ProtocolError

CHECK_PATH = "Check the path."
CHECK_USER = "Check the path and the user."
REMOVE_FIRST = "Remove what is there first."
PATH_FAILURES: dict[str, tuple[ErrorCode, str, str]] = {
    "ENOENT": ("not_found", "No such file or directory", CHECK_PATH),
    "EACCES": ("forbidden", "Permission denied", CHECK_USER),
    "EPERM": ("forbidden", "Operation not permitted", CHECK_USER),
    "EROFS": ("forbidden", "Read-only file system", CHECK_USER),
    "ESTALE": ("conflict", "not as expected", "It changed meanwhile: try again."),
    "EEXIST": ("conflict", "File exists", REMOVE_FIRST),
    "ENOTEMPTY": ("conflict", "Directory not empty", REMOVE_FIRST),
    "ETXTBSY": ("conflict", "Text file busy", "Stop that program, or remove its file first."),
    "EBUSY": ("conflict", "Device or resource busy", "Unmount it first."),
    "ENOSPC": ("too_large", "No space left on device", "Free some of the VM's disk."),
    "EFBIG": ("too_large", "File too large", "Write less."),
    "EISDIR": ("invalid_request", "Is a directory", CHECK_PATH),
    "ENOTDIR": ("invalid_request", "Not a directory", CHECK_PATH),
    "ELOOP": ("invalid_request", "Too many levels of symbolic links", CHECK_PATH),
    "ENAMETOOLONG": ("invalid_request", "File name too long", CHECK_PATH),
    "EMFILE": ("queue_full", "Too many open files or watches", "Stop a watch, or watch a smaller folder."),
    "EOVERFLOW": ("interrupted", "Changes came faster than they were read", "List the folder, and watch again."),
    "EINVAL": ("invalid_request", "Invalid argument", CHECK_PATH),
}


class GuestCallError(TorporError):
    """A call that the guest refused or could not finish. `errno` is a name such as `ENOENT`."""

    def __init__(self, vm: str, errno: str, about: str, subject: str) -> None:
        """`about` says what `subject` is: a path, user, cwd, process or port."""
        shown = subject.encode(errors="surrogateescape").decode(errors="backslashreplace")
        super().__init__(*explain(vm, errno, about, shown))
        self.errno, self.about, self.subject = errno, about, subject


def failure_in(vm: str, fields: Fields) -> GuestCallError | None:
    if "error" not in fields:
        return None
    name = fields.data("name", b"")[:4096].decode(errors="surrogateescape")
    return GuestCallError(vm, fields.text("error", "E[A-Z0-9]{1,20}"), fields.path("about", b"request"), name)


def is_missing(error: Exception) -> bool:
    """Whether the guest has said that a path leads to nothing. A missing VM, user or working folder does not count."""
    return isinstance(error, GuestCallError) and error.about == "path" and error.errno in ("ENOENT", "ENOTDIR")


def blame_guest(vm: str, error: ProtocolError) -> TorporError:
    remedy = f'Try again, or run "torpor vm restore {vm} --boot".'
    return TorporError("machine_failed", f"The guest of {vm} broke the tunnel's protocol: {error}. {remedy}")


def explain(vm: str, errno: str, about: str, name: str) -> tuple[ErrorCode, str]:
    match about, errno:
        case _, "ECANCELED":
            return "cancelled", "The call was cancelled."
        case _, "EINTR":
            return "interrupted", f"In {vm}: the call's process was killed, so it may be half done. Try again."
        case _, "ENOMEM" | "EAGAIN":
            return (
                "queue_full",
                f"{vm} has no memory or process left for the call. Stop something, or raise memory_mib.",
            )
        case "path", _:
            code, cause, remedy = PATH_FAILURES.get(errno, ("command_failed", errno, CHECK_PATH))
            return code, f"In {vm}: {name}: {cause}. {remedy}"
        case "user", _:
            return (
                "invalid_request",
                f"In {vm}: there is no user {name} in /etc/passwd. Name another, or give a number.",
            )
        case "cwd", _:
            remedy = 'Mend it with "torpor vm exec --cwd /", or give the VM another.'
            return "command_failed", f"In {vm}: cannot enter {name} ({errno}). That is the VM's cwd. {remedy}"
        case "port", "ECONNREFUSED":
            problem = f"Nothing listens on port {name} of the VM's loopback."
            return "command_failed", f"In {vm}: {problem} Start the server first."
        case "port", _:
            return "command_failed", f"In {vm}: The connection to port {name} broke ({errno}). Connect again."
        case "process", "EEXIST":
            return "conflict", f"A process {name} is running. Stop it, or use another id."
        case "process", "ESRCH":
            return "not_found", f'There is no process {name}. List them with "torpor process ls".'
        case "process", _:
            return "queue_full", f"{LIMITS.processes} background processes run, which is the limit. Stop one."
        case "streams", _:
            return "queue_full", f"{vm} has {name} open, which is the limit. Wait for one to end."
        case _, "ENOSYS":
            remedy = f'Run "torpor vm restore {vm} --boot".'
            return "unsupported", f'The guest programs of {vm} are too old for "{name}". {remedy}'
    return "invalid_request", f"{vm} refused the request ({errno}{name and f': {name}'}). See docs/tunnels.md."
