"""Prints the base interpreter's path if the running Python can host ivy-router, and fails otherwise.

The argument is the required version, such as 3.14. Free-threaded builds fail, since some dependencies have no wheel
for them.
"""

import importlib
import sys
import sysconfig
from pathlib import Path

required_version = sys.argv[1]
if sys.implementation.name != "cpython" or sysconfig.get_config_var("Py_GIL_DISABLED"):
    sys.exit(1)
if sysconfig.get_python_version() != required_version:
    sys.exit(1)
for module_name in ("ensurepip", "sqlite3", "ssl", "venv"):
    importlib.import_module(module_name)
print(Path(sys.base_prefix, "bin", "python" + required_version))
