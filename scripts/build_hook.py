"""Makes `pip install` refuse, before it downloads anything large, where the server cannot run.

A package's metadata can name its Pythons, but not its platforms.
"""

import runpy
import sys
from pathlib import Path

from hatchling.builders.hooks.plugin.interface import BuildHookInterface


class PlatformCheck(BuildHookInterface):
    def initialize(self, version, build_data):
        if refusal := runpy.run_path(str(Path(self.root, "scripts/platforms.py")))["refusal"]():
            sys.exit(refusal)
