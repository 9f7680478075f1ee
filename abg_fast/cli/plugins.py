"""`--plugin`: the user's own code, which defines methods."""

import importlib
import importlib.util
import sys
from pathlib import Path

from abg_fast.errors import InputError

_PREFIX = "abg_fast_plugin_"


def import_plugin(name: str) -> None:
    """Run a Python file, or import a module. Errors within it keep their traceback."""
    if not name.endswith(".py"):
        try:
            importlib.import_module(name)
        except ModuleNotFoundError as error:
            raise InputError(f"--plugin {name}: {error}. Give a .py file or an installed module") from error
        return
    if not Path(name).is_file():
        raise InputError(f"--plugin {name}: there is no such file")
    spec = importlib.util.spec_from_file_location(_PREFIX + Path(name).stem, name)
    assert spec is not None and spec.loader is not None
    sys.modules[spec.name] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(sys.modules[spec.name])


def plugin_files() -> list[str | None]:
    return [module.__file__ for name, module in list(sys.modules.items()) if name.startswith(_PREFIX)]
