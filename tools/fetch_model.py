"""Downloads models from Hugging Face into $ONEDNNL_MODELS/<owner>/<name>, and prints the folders.

Usage: fetch_model.py OWNER/NAME...
"""

import fcntl
import os
import re
import shutil
import sys
from pathlib import Path


class FetchError(Exception):
    """A model cannot be had. The text is meant for the user."""


def models_folder() -> Path:
    default = Path(__file__).resolve().parents[1] / ".env" / "models"
    return Path(os.environ.get("ONEDNNL_MODELS") or default)


def has_weights(folder: Path) -> bool:
    return any(folder.glob("*.safetensors"))


def download(name: str, folder: Path) -> None:
    """Fills `folder` in one step, from a neighbour in which finished files outlive a failure."""
    # Importing this takes longer than most examples run.
    from huggingface_hub import HfApi, hf_hub_download

    # snapshot_download is no use here: offline, it reports any folder with a file in it as done.
    info = HfApi().model_info(name)
    files = [sibling.rfilename for sibling in info.siblings or []]
    weights = [file for file in files if file.endswith(".safetensors") and "/" not in file]
    if not weights:
        raise FetchError("it has no safetensors weights")
    partial = folder.with_name(folder.name + ".partial")
    print(f"fetching {name} into {folder}", file=sys.stderr)
    settings = [file for file in files if file.endswith((".json", ".jinja"))]
    # The modules of sentence-transformers lie in folders such as 2_Dense.
    modules = [file for file in files if re.fullmatch(r"\d+_\w+/[^/]+\.safetensors", file)]
    for file in settings + modules + weights:
        hf_hub_download(name, file, revision=info.sha, local_dir=partial)
    shutil.rmtree(partial / ".cache", ignore_errors=True)
    partial.rename(folder)


def fetch(name: str) -> Path:
    """The folder of a model, which is downloaded unless it is there. Raises FetchError."""
    if not re.fullmatch(r"\w[\w.-]*/\w[\w.-]*", name):
        raise FetchError(f"{name} is not a Hugging Face name such as microsoft/resnet-50")
    folder = models_folder() / name
    if has_weights(folder):
        return folder
    try:
        folder.parent.mkdir(parents=True, exist_ok=True)
        with folder.with_name(f".{folder.name}.lock").open("w") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            if not has_weights(folder):
                if folder.exists() and any(folder.iterdir()):
                    raise FetchError("its folder holds other files but no weights; delete it")
                download(name, folder)
    except Exception as error:  # The hub's client has no common base for its errors.
        cause = " ".join(str(error).split()) or type(error).__name__
        raise FetchError(
            f"cannot fetch {name} from Hugging Face: {cause}\n"
            f"Check the name and the network, or put its files in {folder}"
        ) from error
    return folder


def main() -> None:
    if len(sys.argv) < 2:
        sys.exit(__doc__)
    failed = False
    for name in sys.argv[1:]:
        try:
            print(fetch(name))
        except FetchError as error:
            print(error, file=sys.stderr)
            failed = True
    sys.exit(failed)


if __name__ == "__main__":
    main()
