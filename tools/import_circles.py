"""Fails if modules of a Rust crate import each other in a circle.

Usage: import_circles.py [FOLDER...]

A parent and its own child modules may use each other. Among the children of one parent, imports
must point one way, and an import to or from a deeper module counts for the child that holds it.
A name that a module imports or re-exports is followed to the module that defines it.
"""

import re
import subprocess
import sys
from collections import defaultdict
from collections.abc import Iterator
from graphlib import CycleError, TopologicalSorter
from itertools import pairwise
from pathlib import Path

# A module's path from the root of its crate, or the segments of a path as the code writes it.
Segments = tuple[str, ...]

COMMENT_OR_LITERAL = re.compile(
    r"""//[^\n]*|/\*.*?\*/|r(#*)".*?"\1|"(?:\\.|[^"\\])*"|'(?:\\.|[^'\\])'""", re.DOTALL
)
# Unit tests stand last in their file, and may use any module.
UNIT_TESTS = re.compile(r"#\[cfg\(test\)\]\s*mod \w+ \{.*", re.DOTALL)
USE = re.compile(r"\buse\s+([^;]+);")


def expand(tree: str) -> Iterator[tuple[str, Segments]]:
    """Yields each name that a `use` tree brings in, with its path."""
    if group := re.search(r"([\w:]*)\{([^{}]*)\}", tree):
        items = [group[1] + item.strip() for item in group[2].split(",") if item.strip()]
        yield from expand(tree[: group.start()] + ",".join(items) + tree[group.end() :])
        return
    for item in tree.split(","):
        path, _, alias = item.strip().partition(" as ")
        segments = tuple(path.removesuffix("::self").split("::"))
        yield alias or segments[-1], segments


class Crate:
    """The modules of one library, program or test, and the paths that each of them names."""

    def __init__(self, root: Path) -> None:
        self.files: dict[Segments, Path] = {}
        self.imports: dict[Segments, list[tuple[str, Segments]]] = {}
        self.read((), root, root.parent)

    def read(self, module: Segments, file: Path, folder: Path) -> None:
        code = UNIT_TESTS.sub("", COMMENT_OR_LITERAL.sub(" ", file.read_text()))
        self.files[module] = file
        self.imports[module] = [item for tree in USE.findall(code) for item in expand(tree)]
        for path in re.findall(r"\b(?:crate|super)(?:::\w+)+", USE.sub("", code)):
            self.imports[module].append(("", tuple(path.split("::"))))
        for child in re.findall(r"\bmod (\w+);", code):
            for candidate in (folder / f"{child}.rs", folder / child / "mod.rs"):
                if candidate.exists():
                    self.read((*module, child), candidate, folder / child)

    def resolve(self, module: Segments, path: Segments) -> Segments:
        """Returns the module that defines what `path` names when written in `module`."""
        for index, segment in enumerate(path):
            if segment == "crate":
                module = ()
            elif segment == "super":
                module = module[:-1]
            elif (*module, segment) in self.files:
                module = (*module, segment)
            elif segment != "self":
                imported = dict(self.imports[module]).get(segment)
                if imported and imported[0] != segment:
                    return self.resolve(module, imported + path[index + 1 :])
                break
        return module

    def circles(self) -> Iterator[str]:
        """Describes one circle for each parent whose children have any."""
        siblings: dict[Segments, dict[str, dict[str, str]]] = defaultdict(lambda: defaultdict(dict))
        for module, imports in self.imports.items():
            for _, path in imports:
                target = self.resolve(module, path)
                for depth, (source, sink) in enumerate(zip(module, target, strict=False)):
                    if source != sink:
                        reason = f"{self.files[module]} uses {'::'.join(path)}"
                        siblings[module[:depth]][source][sink] = reason
                        break
        for parent, uses in siblings.items():
            try:
                TopologicalSorter(uses).prepare()
            except CycleError as error:
                steps = [f"\n  {uses[user][used]}" for used, user in pairwise(error.args[1])]
                yield f"A circle among the modules of {self.files[parent]}:" + "".join(steps)


def main(folders: list[str]) -> int:
    listing = ["git", "ls-files", "--cached", "--others", "--exclude-standard", *folders]
    files = map(Path, subprocess.check_output(listing, text=True).splitlines())
    roots = [file for file in files if file.name in ("lib.rs", "main.rs") and file.exists()]
    circles = [circle for root in roots for circle in Crate(root).circles()]
    print("\n".join(circles) or f"No import circles in {len(roots)} crates")
    return 1 if circles else 0


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
