"""Every Python in a guest runs this first. It adapts each module that has a generator, when that is imported.

It is compiled at every start, so it stays short, and Python 2 must be able to parse it.
"""

import os
import sys

_FOLDER = "/run/system/torpor/startup/python"
_OPENSSL_CONF = "/run/torpor/openssl/image.cnf"
_ADAPTERS = {"random": "_torpor_random", "numpy.random": "_torpor_numpy", "ssl": "_torpor_ssl"}


def _adapt(name):
    try:
        __import__(_ADAPTERS[name]).adapt(sys.modules[name])
    except (AttributeError, ImportError, KeyError, OSError, TypeError):
        pass  # It is the program's own module of that name, or the program has left the guest's root.


class _Loader:
    def __init__(self, loader):
        self._loader = loader

    def __getattr__(self, name):
        return getattr(self._loader, name)

    def exec_module(self, module):
        module.__loader__ = module.__spec__.loader = self._loader
        self._loader.exec_module(module)
        _adapt(module.__name__)


class _Finder:
    def __init__(self):
        self._asked = set()

    def find_spec(self, name, path=None, target=None):
        if name.startswith("_torpor_"):
            from importlib.machinery import PathFinder

            return PathFinder.find_spec(name, [_FOLDER])
        # Another finder may ask all the others too.
        if name not in _ADAPTERS or name in self._asked:
            return None
        self._asked.add(name)
        try:
            specs = (other.find_spec(name, path, target) for other in sys.meta_path if hasattr(other, "find_spec"))
            spec = next(filter(None, specs), None)
        finally:
            self._asked.discard(name)
        if spec and hasattr(spec.loader, "exec_module"):
            spec.loader = _Loader(spec.loader)
        return spec


def _is_link_here(entry):
    return os.path.islink(entry) and os.readlink(entry) == _FOLDER


def _run_hidden_one():
    """Runs the sitecustomize that Python would have found without this one."""
    own = sys.modules.pop(__name__)
    sys.path[:] = [entry for entry in sys.path if entry != _FOLDER and not _is_link_here(entry)]
    try:
        __import__(__name__)
    except ImportError as error:
        if getattr(error, "name", __name__) != __name__:
            raise
    finally:
        sys.modules.setdefault(__name__, own)


if sys.version_info >= (3, 6):
    if "OPENSSL_CONF" not in os.environ and os.path.exists(_OPENSSL_CONF):
        os.putenv("OPENSSL_CONF", _OPENSSL_CONF)
    sys.meta_path.insert(0, _Finder())
    for _name in set(_ADAPTERS).intersection(sys.modules):
        _adapt(_name)
_run_hidden_one()
