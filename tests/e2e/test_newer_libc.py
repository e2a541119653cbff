"""The sources compile where the C library's search functions are macros, as from glibc 2.43."""

import subprocess

import pytest

from harness import BUILD, ROOT

# As C23 has it: what is found is const if what was searched is.
GENERIC_SEARCHES = """#include <stdlib.h>
#include <string.h>
#define AS_CONST_AS(text, type, call) \\
    _Generic(0 ? (text) : (void *)1, const void *: (const type *)(call), default: (call))
#undef bsearch
#undef memchr
#undef strchr
#undef strpbrk
#undef strrchr
#undef strstr
#define bsearch(a, b, c, d, e) AS_CONST_AS(b, void, bsearch(a, b, c, d, e))
#define memchr(a, b, c) AS_CONST_AS(a, void, memchr(a, b, c))
#define strchr(a, b) AS_CONST_AS(a, char, strchr(a, b))
#define strpbrk(a, b) AS_CONST_AS(a, char, strpbrk(a, b))
#define strrchr(a, b) AS_CONST_AS(a, char, strrchr(a, b))
#define strstr(a, b) AS_CONST_AS(a, char, strstr(a, b))
"""
SEARCHES = ("bsearch(", "memchr(", "strchr(", "strpbrk(", "strrchr(", "strstr(")
FOLDERS = ("examples", "executor", "lib", "policy", "tests", "tools")


@pytest.mark.host
def test_searches_keep_const_and_take_no_bare_commas(scratch):
    (scratch / "searches.h").write_text(GENERIC_SEARCHES)
    sources = [path for folder in FOLDERS for path in (ROOT / folder).rglob("*.c")
               if any(search in path.read_text() for search in SEARCHES)]
    assert ROOT / "policy/patterns.c" in sources
    compiler = subprocess.run(
        ["gcc", "-std=gnu11", "-fsyntax-only", "-Werror", "-Wwrite-strings", "-D_GNU_SOURCE",
         '-DSANDGLASS_VERSION=""', "-I.", "-Iinclude", "-isystem", BUILD / "generated",
         "-include", scratch / "searches.h", *sources], cwd=ROOT, text=True, capture_output=True)
    assert compiler.returncode == 0, compiler.stderr
