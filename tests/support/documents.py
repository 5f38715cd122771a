"""Changing one part of a JSON document."""

import copy

REMOVE = object()


def places(value, path=()):
    """The path to every member, and to one that each object lacks."""
    if isinstance(value, dict):
        members, found = value.items(), [(*path, "surplus")]
    else:
        members, found = enumerate(value[:4]) if isinstance(value, list) else (), []
    for key, member in members:
        found += [(*path, key), *places(member, (*path, key))]
    return found


def replaced(document, place, value):
    result = parent = copy.deepcopy(document)
    for step in place[:-1]:
        parent = parent[step]
    if value is not REMOVE:
        parent[place[-1]] = value
    elif place[-1] != "surplus":
        del parent[place[-1]]
    return result
