"""The body of pgcontext._load(): makes the embedded package importable in this backend."""

import binascii
import marshal
import sys
from importlib import _bootstrap_external  # importlib.util would cost each connection 4 ms
from importlib.machinery import ModuleSpec


def install(
    package: str, sources: dict[str, str], magic: bytes, compiled: dict[str, bytes]
) -> None:
    if package in sys.modules:
        return
    files = {package if name == "__init__" else f"{package}.{name}": name for name in sources}
    # A replica or an upgraded system may run another Python than the one that compiled.
    same_python = magic == _bootstrap_external.MAGIC_NUMBER

    class Importer:
        def find_spec(self, name: str, *_: object) -> ModuleSpec | None:
            if name not in files:
                return None
            return ModuleSpec(name, self, is_package=name == package)  # type: ignore[arg-type]

        def create_module(self, spec: ModuleSpec) -> None:
            return None

        def exec_module(self, module: object) -> None:
            name = files[vars(module)["__name__"]]
            if same_python:
                code = marshal.loads(binascii.a2b_base64(compiled[name]))
            else:
                code = compile(sources[name], name, "exec")
            exec(code, vars(module))

    sys.meta_path.insert(0, Importer())
    __import__(package)
