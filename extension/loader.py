"""The body of pgcontext._load(): makes the embedded package importable in this backend."""

import binascii
import marshal
import sys
import zlib
from _frozen_importlib import ModuleSpec  # Loaded already, unlike importlib.

import plpy

SOURCES = "SELECT name, pgcontext._source(name) AS source FROM pg_catalog.unnest($1) name"


def install(package: str, compiler: str, compiled: dict[str, bytes]) -> None:
    if package in sys.modules:
        return
    files = {package if name == "__init__" else f"{package}.{name}": name for name in compiled}
    # A replica or an upgraded system may run another Python than the one that compiled.
    sources = {}
    if compiler != sys.implementation.cache_tag:
        rows = plpy.prepare(SOURCES, ["pg_catalog.text[]"]).execute([list(compiled)])
        sources = {row["name"]: row["source"] for row in rows}

    class Importer:
        def find_spec(self, name: str, *_: object) -> ModuleSpec | None:
            if name not in files:
                return None
            return ModuleSpec(name, self, is_package=name == package)  # type: ignore[arg-type]

        def create_module(self, spec: ModuleSpec) -> None:
            return None

        def exec_module(self, module: object) -> None:
            name = files[vars(module)["__name__"]]
            if sources:
                code = compile(sources[name], name, "exec")
            else:
                code = marshal.loads(zlib.decompress(binascii.a2b_base64(compiled[name])))
            exec(code, vars(module))

    sys.meta_path.insert(0, Importer())
    __import__(package)
