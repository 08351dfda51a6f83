"""`python -m pinyard PROGRAM` does what `python PROGRAM` does."""

import py_compile
import zipapp

import pytest

from install_support import python

LOOK_AROUND = """
import atexit, sys
print(sys.argv, sys.path, sys.modules["__main__"].__dict__ is globals())
print({name: value for name, value in sorted(globals().items()) if isinstance(value, str | None)})
print(sorted(globals()), type(__loader__), __builtins__, getattr(__spec__, "name", None))
atexit.register(lambda: print(sys.modules["__main__"].sys.argv))
def fail():
    raise ValueError("on purpose")
fail()
"""


def assert_same(folder, *arguments, flags=()):
    ours = python(*flags, "-m", "pinyard", *arguments, cwd=folder)
    stock = python(*flags, *arguments, cwd=folder)
    assert (ours.stdout, ours.stderr) == (stock.stdout, stock.stderr)
    assert ours.returncode == stock.returncode


@pytest.mark.parametrize(
    "program",
    [
        ["package/module.py"],
        ["link.py"],
        ["./compiled.pyc"],
        ["package"],
        ["package.pyz"],
        ["-m", "package.module"],
        ["-mpackage"],
        ["--", "link.py"],
        ["missing.py"],
        ["-m", "missing"],
    ],
    ids=" ".join,
)
def test_a_program_sees_the_same(tmp_path, program):
    (tmp_path / "package").mkdir()
    for name in "module.py", "__main__.py":
        (tmp_path / "package" / name).write_text(LOOK_AROUND)
    (tmp_path / "link.py").symlink_to("package/module.py")
    py_compile.compile(tmp_path / "link.py", tmp_path / "compiled.pyc")
    zipapp.create_archive(tmp_path / "package")
    assert_same(tmp_path, *program, "--stats", "-h", "a b")


@pytest.mark.parametrize(
    "code",
    [
        LOOK_AROUND,
        "raise SystemExit(7)",
        "raise SystemExit('a text')",
        "raise KeyboardInterrupt",
        "def (",
        "import sys; sys.excepthook = lambda kind, error, at: print(at.tb_frame.f_lineno); 1 / 0",
        "import multiprocessing.connection as module; print(type(module.__spec__.loader))",
    ],
    ids=range(7),
)
def test_a_program_ends_the_same(tmp_path, code):
    (tmp_path / "program.py").write_text(code)
    assert_same(tmp_path, "program.py")
    assert_same(tmp_path, "-c", code, "argument")


@pytest.mark.parametrize(
    "arguments", [[], ["-m"], ["-u", "x.py"], ["--threshold"], ["--threshold=0", "x.py"]]
)
def test_a_bad_command_is_explained(arguments):
    ended = python("-m", "pinyard", *arguments)
    assert ended.returncode == 2 and "usage: python -m pinyard" in ended.stderr


def test_the_start_imports_no_library():
    ended = python("-m", "pinyard", "-c", "import sys; print(*sys.modules)")
    assert not {"multiprocessing", "numpy", "torch", "joblib"} & set(ended.stdout.split())
    assert "pinyard" in ended.stdout.split()
