"""Files that others have published."""

import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

from huggingface_hub import hf_hub_download

from published.case import Source


def download(repository: str, file: str) -> Path:
    return Path(hf_hub_download(repository, file))


def hub(repository: str, file: str) -> Source:
    return Source(repository, lambda path: shutil.copyfile(download(repository, file), path))


def wheel(package: str, version: str, file: str) -> Source:
    """A file in a package on PyPI, which is not installed."""

    def write(path: Path) -> None:
        folder = path.parents[1] / ".wheels" / f"{package}-{version}"
        if not any(folder.glob("*.whl")):
            pip = [sys.executable, "-m", "pip", "download", "--quiet", "--no-deps"]
            wanted = ["--only-binary", ":all:", "--dest", str(folder), f"{package}=={version}"]
            subprocess.run(pip + wanted, check=True)
        with zipfile.ZipFile(next(folder.glob("*.whl"))) as archive:
            path.write_bytes(archive.read(file))

    return Source(f"{package} {version}", write)
