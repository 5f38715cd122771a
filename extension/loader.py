"""The body of pgcontext._load(): makes the embedded packages importable in this backend."""

import sys
from importlib.machinery import ModuleSpec
from types import ModuleType

import plpy


class Importer:
    """Compiles each module when it is first imported."""

    def __init__(self, paths: dict[str, str]) -> None:
        self._paths = paths
        self._source = plpy.prepare("SELECT pgcontext._source($1) AS source", ["pg_catalog.text"])

    def find_spec(self, name: str, *_: object) -> ModuleSpec | None:
        if name not in self._paths:
            return None
        is_package = self._paths[name].endswith("__init__.py")
        return ModuleSpec(name, self, is_package=is_package)  # type: ignore[arg-type]

    def create_module(self, spec: ModuleSpec) -> None:
        return None

    def exec_module(self, module: ModuleType) -> None:
        path = self._paths[module.__name__]
        source = self._source.execute([path])[0]["source"]
        exec(compile(source, path, "exec"), vars(module))


def install(entry: str, paths: dict[str, str]) -> None:
    if entry not in sys.modules:
        sys.meta_path.insert(0, Importer(paths))
        __import__(entry)
