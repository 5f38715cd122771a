"""A clock for worker processes that moves only when the test moves it."""

import os

SITECUSTOMIZE = """
import pathlib, time
time.time = time.monotonic = lambda: float(pathlib.Path(__file__).with_name("now").read_text())
"""


class StoppedClock:
    """Each Python process that the test starts from now on reads this clock."""

    def __init__(self, folder, monkeypatch):
        self._folder, self._now = folder, 1000.0
        folder.mkdir()
        (folder / "sitecustomize.py").write_text(SITECUSTOMIZE)
        monkeypatch.setenv("PYTHONPATH", str(folder), prepend=os.pathsep)
        self.advance(0)

    def advance(self, seconds):
        """A process that is asleep notices when something next wakes it."""
        self._now += seconds
        # The file is replaced whole, so that no reader finds it half written.
        (self._folder / "next").write_text(str(self._now))
        (self._folder / "next").replace(self._folder / "now")

    def micros_in(self, seconds):
        """Return the time that many seconds from now, as a request's expiry."""
        return int((self._now + seconds) * 1e6)
