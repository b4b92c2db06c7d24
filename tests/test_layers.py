"""A module imports only from its own part of the package and from the layers below it."""

import ast
from pathlib import Path

PACKAGE = Path(__file__).parents[1] / "src/videocontrolnet"
LAYERS = [
    "__main__",
    "apps",
    "__init__",
    "datasets",
    "workflows",
    "methods",
    "surfaces painters",
    "readers",
    "scenes",
    "metrics",
    "output",
    "models",
    "geometry",
    "diffusion",
    "shot team",
    "settings",
    "errors progress",
]
DEPTH = {part: depth for depth, layer in enumerate(LAYERS) for part in layer.split()}


def part_of(file):
    return file.relative_to(PACKAGE).parts[0].removesuffix(".py")


def imports():
    """Each file with each dotted name that it imports, inside functions too."""
    for file in sorted(PACKAGE.rglob("*.py")):
        for node in ast.walk(ast.parse(file.read_bytes())):
            if isinstance(node, ast.Import):
                yield from ((file, alias.name.split(".")) for alias in node.names)
            elif isinstance(node, ast.ImportFrom):
                assert node.level == 0, f"{file} has a relative import"
                yield from ((file, [*node.module.split("."), alias.name]) for alias in node.names)


def test_every_part_has_a_layer():
    assert {part_of(file) for file in PACKAGE.rglob("*.py")} == DEPTH.keys()


def test_imports_go_downwards():
    own = [(file, name[1] if name[1:] else "") for file, name in imports() if name[0] == PACKAGE.name]
    links = {(part_of(file), part if part in DEPTH else "__init__") for file, part in own}
    assert ("workflows", "methods") in links
    assert not {(user, used) for user, used in links if user != used and DEPTH[used] <= DEPTH[user]}


def test_only_models_imports_diffusers_or_transformers():
    assert {part_of(file) for file, name in imports() if name[0] in ("diffusers", "transformers")} == {"models"}
