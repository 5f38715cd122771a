"""Join the SQL files and the Python package into the extension's scripts.

Usage: python3 extension/build.py OUTPUT_FOLDER
"""

import hashlib
import re
import shutil
import sys
from pathlib import Path

NAME = "pgcontext_rerank"
ROOT = Path(__file__).resolve().parent.parent

PSQL_GUARD = f'\\echo Use "CREATE EXTENSION {NAME} CASCADE" to load this file. \\quit\n'

# What `AS @python(module.function)` stands for. PL/Python puts the arguments in `args`.
FUNCTION_BODY = """$python$
import sys
if {package!r} not in sys.modules:
    plpy.execute("SELECT pgcontext._load()")
return sys.modules[{package!r}].call({module!r}, {function!r}, args)
$python$"""

# What `@package;` stands for. Compiling once, in the server's own Python, spares every
# new connection that work. PL/Python re-indents multi-line strings, hence the reprs.
CREATE_LOADER = """CREATE OR REPLACE FUNCTION pgcontext._source(module text) RETURNS text
LANGUAGE plpython3u AS $package$ return {sources!a}.get(module) $package$;

DO LANGUAGE plpython3u $package$
import binascii, marshal, sys, zlib
compiled = {{}}
for name in {names!r}:
    source = plpy.execute(f"SELECT pgcontext._source('{{name}}')")[0]["_source"]
    code = marshal.dumps(compile(source, name, "exec", optimize=2))
    compiled[name] = binascii.b2a_base64(zlib.compress(code))
arguments = {package!r}, sys.implementation.cache_tag, compiled
plpy.execute(
    "CREATE OR REPLACE FUNCTION pgcontext._load() RETURNS void LANGUAGE plpython3u AS "
    + plpy.quote_literal({loader!a} + "install" + ascii(arguments))
)
$package$;"""


def version(root: Path = ROOT) -> str:
    control = (root / "extension" / f"{NAME}.control").read_text(encoding="utf-8")
    return str(re.findall(r"default_version = '(.+)'", control)[0])


def render(files: list[Path], root: Path) -> str:
    """The text of one script, with the package embedded."""
    loader = (root / "extension/loader.py").read_text(encoding="utf-8")
    sources = {
        path.stem: path.read_text(encoding="utf-8")
        for path in sorted((root / "extension/pgcontext").glob("*.py"))
    }
    # A new name for new code makes open connections load it after an update.
    package = "pgcontext_" + hashlib.sha256(ascii((loader, sources)).encode()).hexdigest()[:16]
    script = "\n".join(path.read_text(encoding="utf-8") for path in files)
    script = re.sub(
        r"@python\((\w+)\.(\w+)\)",
        lambda found: FUNCTION_BODY.format(package=package, module=found[1], function=found[2]),
        script,
    )
    embedded = CREATE_LOADER.format(
        loader=loader, sources=sources, names=list(sources), package=package
    )
    return PSQL_GUARD + "\n" + script.replace("@package;", embedded)


def build(output: Path, root: Path = ROOT) -> None:
    """Write the control file, the install script and one script per upgrade step."""
    current = version(root)
    topics = sorted((root / "sql").glob("*.sql"))
    replaceable = [path for path in topics if not path.name.endswith(".once.sql")]
    scripts = {current: render(topics, root)}
    for step in (root / "sql/upgrades").glob("*--*.sql"):
        # PostgreSQL chains the steps, so only the last needs today's functions.
        is_last = step.stem.endswith(f"--{current}")
        scripts[step.stem] = render([step, *replaceable] if is_last else [step], root)
    output.mkdir(parents=True, exist_ok=True)
    shutil.copyfile(root / "extension" / f"{NAME}.control", output / f"{NAME}.control")
    for versions, script in scripts.items():
        (output / f"{NAME}--{versions}.sql").write_text(script, encoding="utf-8")


if __name__ == "__main__":
    build(Path(sys.argv[1]))
