"""Pack the Blender extension into a zip for Install from Disk: python blender/build.py [FOLDER]"""

import sys
import tomllib
from pathlib import Path
from zipfile import ZIP_DEFLATED, ZipFile

ROOT = Path(__file__).resolve().parents[1]
SOURCE = ROOT / "blender" / "extension"


def build(folder: Path) -> Path:
    manifest = SOURCE / "blender_manifest.toml"
    about = tomllib.loads(manifest.read_text(encoding="utf-8"))
    folder.mkdir(parents=True, exist_ok=True)
    target = folder / f"{about['id']}-blender-{about['version']}.zip"
    with ZipFile(target, "w", ZIP_DEFLATED, strict_timestamps=False) as archive:
        for file in [manifest, ROOT / "LICENSE", *sorted(SOURCE.glob("*.py"))]:
            archive.write(file, file.name)
    return target


if __name__ == "__main__":
    print(build(Path(sys.argv[1]) if len(sys.argv) > 1 else ROOT / "dist"))
