"""Finds the lambdas that clang 22 may confuse. Usage: lambdas.py BUILD_DIR

In a module it numbers the lambdas of a function in two ways: those in a variable's initialiser
within the function, and all others across the importing file. So two lambdas of one function can
get one symbol, and then one runs in the place of the other (llvm-project, 178893). A function
that importers compile is safe if it has one lambda, or if each is in an initialiser.
"""

import re
import subprocess
import sys
from pathlib import Path

from replay import syntax_command

IMPORTED = (
    "anyOf(isInline(), hasAncestor(functionTemplateDecl()), hasAncestor(classTemplateDecl()),"
    " hasAncestor(classTemplatePartialSpecializationDecl()))"
)
OWN = 'forCallable(equalsBoundNode("function"))'
QUERY = f"""match lambdaExpr(
  isExpansionInMainFile(), lambdaExpr().bind("this"),
  forCallable(functionDecl({IMPORTED}).bind("function")),
  unless(hasAncestor(declStmt({OWN}))),
  forCallable(hasDescendant(lambdaExpr({OWN}, unless(equalsBoundNode("this"))))))"""


def places(build, unit):
    flags = [word for word in syntax_command(build, unit) if "-fmodule-output" not in word]
    flags = flags[next(at for at, word in enumerate(flags) if word.startswith("-")) :]
    answer = subprocess.check_output(
        ["clang-query", "-c", QUERY.replace("\n", " "), unit, "--", *flags], cwd=build, text=True
    )
    assert re.search(r"\d+ match", answer), answer
    return re.findall(r'(\S+:\d+):\d+: note: "root" binds here', answer)


build = Path(sys.argv[1]).resolve()
units = sorted(build.glob("modules/*.cppm"))
found = sorted({place for unit in units for place in places(build, unit)})
sys.exit("\n".join(["name each of these lambdas:", *found]) if found or not units else 0)
