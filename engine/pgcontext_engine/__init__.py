"""Find, release, score and recheck: the one engine behind the extension and the client.

It uses the standard library alone and keeps no state of its own. All that it knows of the
world comes in through a `host.Host`.
"""
