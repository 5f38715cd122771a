"""The code behind the extension's PL/Python functions. Standard library only.

Every new connection pays for what these modules import, so they avoid `typing` and
`dataclasses` at run time, and import rare things where they are used.
"""

from __future__ import annotations

import sys

import plpy

from .errors import Refusal, internal_error


def call(module: str, function: str, arguments: list[object]) -> object:
    """Run the function that a SQL declaration names, letting no user data into an error."""
    name = f"{__name__}.{module}"
    try:
        if name not in sys.modules:
            __import__(name)
        return getattr(sys.modules[name], function)(*arguments)
    except (Refusal, plpy.SPIError) as error:
        raise error.with_traceback(None) from None
    except Exception as error:  # Cancellation is an SPIError, raised again above.
        raise internal_error(error) from None
