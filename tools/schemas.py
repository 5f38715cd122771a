"""Write a search's settings into the configuration file's JSON Schema.

Usage: python -m tools.schemas
"""

import json

from pgcontext_engine.retrievers import settings

from .cluster import ROOT

PATH = ROOT / "python/pgcontext_rerank/schemas/config.json"


def with_current_settings(text: str) -> str:
    """Return the schema's text with one generated line for each setting."""
    start = text.index("\n", text.index('"properties"', text.index('"search": {'))) + 1
    schemas = settings.json_schema({"$ref": "#/$defs/model"})
    schemas["tenant_column"] |= {"type": ["string", "boolean"], "not": {"const": True}}
    lines = ",\n".join(
        f'        "{name}": {json.dumps(schema)}' for name, schema in schemas.items()
    )
    return text[:start] + lines + text[text.index("\n      }\n", start) :]


if __name__ == "__main__":
    PATH.write_text(with_current_settings(PATH.read_text()))
