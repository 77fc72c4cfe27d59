"""Writes the header that makes a module's importers wait for it, and rebuild when it changes.

Usage: stamp.py OUTPUT COMPILED_INTERFACE [STAMP_OF_AN_IMPORT...]
"""

import hashlib
import sys
from pathlib import Path


def main() -> None:
    output, *inputs = map(Path, sys.argv[1:])
    digest = hashlib.sha256(b"".join(path.read_bytes() for path in inputs)).hexdigest()
    # ccache ignores compiled interfaces, and must see a change also after preprocessing.
    text = f"// {digest}\n#line {int(digest, 16) % 2_000_000_000 + 1}\n"
    if not output.exists() or output.read_text() != text:
        output.write_text(text)


if __name__ == "__main__":
    main()
