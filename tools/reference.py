"""Writes docs/reference.md from the exported declarations and their /// comments.

It relies on clang-format's layout: a declaration ends with a line that closes all its brackets.
"""

import re
import sys
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
PAGE = ROOT / "docs/reference.md"
SECTIONS = {
    "Tensors": ["tensor", "shape", "axes", "concepts"],
    "Errors": ["error"],
    "Elementwise ops": ["elementwise"],
    "Shapes and indexing": ["shaping", "parts", "indexing"],
    "Reductions and sorting": ["reductions"],
    "Products and norms": ["products", "einsum", "norms"],
    "Convolutions and pools": ["spatial"],
    "Vision and signals": ["vision", "signal"],
    "Recurrent ops and layers": ["recurrent", "recurrent_layers"],
    "Your own ops": ["custom"],
    "Models and files": ["model", "files"],
    "Layers": ["layers", "transformer", "key_cache"],
    "Adapters": ["lora"],
    "Compiling": ["compile", "graph", "runner"],
    "Engines": ["engine", "transfer"],
    "Partitions": ["partitions", "ports"],
    "Precision": ["calibration", "quantized"],
    "Training": ["gradients", "losses", "context", "training"],
    "Exchange": ["descriptor", "exchange", "onednn", "cudnn"],
    "Module onednnl.onnx": ["onnx"],
    "Module onednnl.mpi": ["mpi"],
    "Module onednnl.text": ["text"],
    "Module onednnl.models": [
        "models/options",
        "models/language",
        "models/sentences",
        "models/whisper",
    ],
}
PREFACE = """# Reference

<!-- tools/reference.py writes this page from the /// comments. -->

Every exported name, in the namespace `onednnl` unless another is shown. Most functions also take a
last `std::source_location`, left out here, which is the line that an error names. Names in
`detail`, `core`, `ops` and `inner` explain a signature, and are not for programs to use.
"""
NOT_CODE = re.compile(r"//.*|\"(?:\\.|[^\"\\\n])*\"")
TEMPLATE = re.compile(r"\s*template\s*<(?:[^<>]|<(?:[^<>]|<(?:[^<>]|<[^<>]*>)*>)*>)*>")


def masked(text: str) -> str:
    """The text with blanks for its comments and strings."""
    return NOT_CODE.sub(lambda found: " " * len(found[0]), text)


def statements(scope: str) -> Iterator[str]:
    """Each declaration with its comments, and each access label."""
    text = ""
    for line in scope.splitlines(keepends=True):
        text += line
        code = masked(text).strip()
        closed = sum(map(code.count, "({")) == sum(map(code.count, ")}"))
        if closed and code.endswith((";", "}", "public:", "protected:", "private:")):
            yield text.lstrip("\n")
            text = ""


def last_block(text: str) -> tuple[int, int]:
    """The places of the last closing brace's partner, and of that brace."""
    code = masked(text)
    end = start = code.rindex("}")
    while code.count("{", start, end + 1) != code.count("}", start, end + 1):
        start = code.rindex("{", 0, start)
    return start, end


def public_members(body: str, public: bool) -> str:
    shown = []
    for member in statements(body):
        if member.strip() in ("public:", "protected:", "private:"):
            public = member.strip() == "public:"
        elif "= delete;" in member and "Why" in member:
            continue  # It is there for the compiler's message.
        # Only the library can call a constructor that takes an internal type.
        elif public and not re.search(
            r"^\s*((constexpr |explicit )*\w+\([^)]*(core|runtime|inner)::|using [^=]*;)",
            masked(member),
        ):
            shown.append(synopsis(member))
    return "".join(shown)


def synopsis(text: str) -> str:
    """A declaration without its plain comments, its bodies and its private members."""
    text = re.sub(r"(?m)^ *//(?!/).*\n", "", text)
    code = masked(text)
    if concept := re.search(r"\bconcept \w+", code):
        return text[: concept.end()] + ";\n"
    if (record := re.search(r"(?m)^(class|struct) ", code)) and "{" in code:
        start, end = last_block(text)
        members = public_members(text[start + 1 : end], record[1] == "struct")
        if base := re.search(r"public detail::(\w+)", text[:start]):
            inherited = definition(base[1], ROOT / "modules", "namespace onednnl::detail")
            first, last = last_block(inherited)
            members += public_members(inherited[first + 1 : last], False)
        head = re.sub(r"\s*: (public )?detail::[^{]*", " ", text[:start])
        return f"{head}{{\n{' public:\n' * (record[1] == 'class')}{members}}};\n"
    if code.rstrip().endswith("}"):
        text = (
            re.sub(r"(?s)(?<=\))\s*: \w+[({].*", "", text[: last_block(text)[0]]).rstrip() + ";\n"
        )
    return re.sub(r"(,\s*)?(core::)?Where \w+ =\s+(core::)?Where::current\(\)", "", text)


def name_of(text: str) -> str:
    code = masked(text)
    if template := TEMPLATE.match(code):
        code = code[template.end() :]
    patterns = (
        r"(?m)^(?:concept|using|enum class|struct|class)(?: \[.*\])? (?:\w+::)*(\w+)",
        r"(?m)^inline constexpr .* (\w+)(?: =|\{)",
        r"(?m)^(?=\S)(?:.*? )?(\w+)\(",
    )
    return next(found[1] for pattern in patterns if (found := re.search(pattern, code)))


def blocks(path: Path, opening: str) -> list[tuple[str, str]]:
    """Each block that starts so, as what follows on its first line, and its body."""
    # Of two branches for different standards, the newer one is shown.
    text = re.sub(r"(?ms)^(#else|#ifndef \w+)\n.*?^#endif\n|^#if.*?\n", "", path.read_text())
    return re.findall(rf"(?ms)^{opening}([\w:]*) \{{\n(.*?)^\}}  // namespace", text)


def definition(name: str, folder: Path, opening: str) -> str:
    return next(
        text
        for path in sorted(folder.rglob("*.cppm"))
        for rest, body in blocks(path, opening)
        if not rest and name in body
        for text in statements(body)
        if re.search(rf"\b{name}\b", text) and name_of(text) == name
    )


@dataclass
class Export:
    namespace: str
    name: str
    text: str


def exports(unit: str) -> Iterator[Export]:
    for rest, body in blocks(ROOT / f"modules/{unit}.cppm", "export namespace onednnl"):
        if rest.endswith(("::detail", "::inner")):
            continue
        for text in statements(body):
            name = name_of(text)
            if home := re.match(r"using (onednnl(?:::\w+)*)::", text):
                text = definition(name, ROOT / "src", f"export namespace {home[1]}")
            if not re.search(r"(?m)^class \w+;", text):
                yield Export(rest.removeprefix("::"), name, synopsis(text))


def all_exports() -> list[Export]:
    folder = ROOT / "modules"
    units = (path.relative_to(folder).with_suffix("") for path in sorted(folder.rglob("*.cppm")))
    return [each for unit in units for each in exports(str(unit))]


def section(title: str, found: list[Export]) -> str:
    code, namespace = "", ""
    for each in [*found, Export("", "", "")]:
        if each.namespace != namespace:
            code += f"}}  // namespace {namespace}\n" * bool(namespace)
            namespace = each.namespace
            code += f"\nnamespace {namespace} {{" * bool(namespace)
        code += "\n" * ("///" in each.text.partition("\n")[0]) + each.text
    return f"\n## {title}\n\n```cxx\n{code.strip()}\n```\n"


def page() -> str:
    sections = {
        title: [each for unit in units for each in exports(unit)]
        for title, units in SECTIONS.items()
    }
    explained = {
        (each.namespace, each.name)
        for found in sections.values()
        for each in found
        if each.text.startswith("///") or "///<" in each.text.splitlines()[0]
    }
    if lacking := {(each.namespace, each.name) for each in all_exports()} - explained:
        sys.exit(f"these have no /// comment, or their file is in no section: {sorted(lacking)}")
    index = "\n| Section | Names |\n|---|---|\n"
    for title, found in sections.items():
        names = dict.fromkeys(f"{each.namespace}::{each.name}".lstrip(":") for each in found)
        anchor = title.lower().replace(".", "").replace(" ", "-")
        index += f"| [{title}](#{anchor}) | `{'`, `'.join(names)}` |\n"
    return PREFACE + index + "".join(section(*item) for item in sections.items())


if __name__ == "__main__":
    PAGE.write_text(page())
