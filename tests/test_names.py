"""A class name has one meaning, so that a search for it finds one definition."""

import re
from collections import defaultdict
from pathlib import Path

ROOT = Path(__file__).parents[1]
PACKAGES = ("orchestra", "agents/orchestra_agents", "engine/orchestra_engine")
# Each framework's module offers its plug-ins under these documented names.
PLUG_INS = ("Compaction", "ToolLookup")


def test_no_class_name_is_defined_twice():
    homes = defaultdict(list)
    for path in (path for package in PACKAGES for path in (ROOT / package).rglob("*.py")):
        for name in re.findall(r"^class (\w+)[(:]", path.read_text("utf-8"), re.MULTILINE):
            if not (name in PLUG_INS and path.parent.name == "integrations"):
                homes[name].append(str(path.relative_to(ROOT)))
    assert "Orchestra" in homes
    assert {name: paths for name, paths in homes.items() if len(paths) > 1} == {}
