import time

import jwt

from .sql import SENTINEL

SECRET = f"{SENTINEL}-" * 8


def token(role, key=SECRET, algorithm="HS256", **claims):
    return jwt.encode({"role": role, "exp": time.time() + 600} | claims, key, algorithm)


def bearer(*arguments, **claims):
    return {"Authorization": f"Bearer {token(*arguments, **claims)}"}
