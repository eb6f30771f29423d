"""Started under Salt's interpreter. It makes tmaster importable there, and none of the libraries beside tmaster."""

import importlib
import importlib.util
import os
import sys
from typing import Any

if __name__ == "__main__":
    here = os.path.dirname(os.path.abspath(__file__))
    sys.path[:] = [entry for entry in sys.path if os.path.abspath(entry) != here]
    sys.dont_write_bytecode = True  # Bytecode is judged by the second, so it could hide an edit.
    spec: Any = importlib.util.spec_from_file_location("tmaster", os.path.normpath(f"{here}/../../__init__.py"))
    sys.modules["tmaster"] = importlib.util.module_from_spec(spec)
    importlib.import_module("tmaster.worker.salt_helper.main").main(sys.argv[1])
