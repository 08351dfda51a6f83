"""`python -m pinyard`: runs a program as `python` itself would, after `install`."""

from __future__ import annotations

import atexit
import builtins
import functools
import importlib.machinery
import os
import runpy
import sys
import types

from . import setup, state

TYPE_CHECKING = False  # importing `typing` would take a third of our start
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any, NoReturn

_USAGE = """\
usage: python -m pinyard [--stats] [--threshold BYTES] (FILE | -m MODULE | -c CODE) [ARGUMENT...]

Runs a Python program, and moves the large messages between its processes through shared memory.

  --stats            at the end, print how many bytes went which way
  --threshold BYTES  the least size of a large message (262144)"""


def main() -> None:
    arguments = sys.argv[1:]
    options = _take_options(arguments)
    launcher = "torch.distributed.elastic.multiprocessing.api"
    setup.patch_after_import(launcher, "pytorch", "patch_launcher", options)
    # This module's namespace is not for the program, but it must outlive the call.
    ours, program = sys.modules["__main__"], types.ModuleType("__main__")
    vars(program).update(__builtins__=builtins, __loader__=importlib.machinery.BuiltinImporter)
    if sys.version_info < (3, 14):
        program.__annotations__ = {}
    sys.modules["__main__"] = program
    try:
        _prepare(arguments, vars(program))()
    except SystemExit:
        raise
    except BaseException:
        _hide_our_frames()
        raise
    del ours


def _fail(problem: str) -> NoReturn:
    print(f"{_USAGE.splitlines()[0]}\npinyard: {problem}", file=sys.stderr)
    sys.exit(2)


def _take_options(arguments: list[str]) -> list[str]:
    """Acts on ours, which precede the program, and returns them."""
    options, threshold = [], None
    while arguments and arguments[0].startswith("-") and arguments[0][:2] not in ("-m", "-c"):
        options.append(arguments.pop(0))
        name, equals, value = options[-1].partition("=")
        if name == "--threshold":
            if not equals and arguments:
                options.append(value := arguments.pop(0))
            if not (value.isdecimal() and int(value) > 0):
                _fail(f"--threshold takes a number of bytes from 1 up, not {value!r}")
            threshold = int(value)
        elif options[-1] in ("-h", "--help"):
            print(_USAGE)
            sys.exit(0)
        elif options[-1] == "--":
            break
        elif options[-1] != "--stats":
            _fail(f"unknown option {options[-1]}; Python's own options go before -m pinyard")
    if arguments in ([], ["-m"], ["-c"]):
        _fail("name a program")
    if "--stats" in options:
        try:
            state.start_counting()
        except OSError as error:
            _fail(f"--stats cannot count: {error}")
        atexit.register(_print_counts, os.getpid())
    setup.install(threshold=threshold)
    return [option for option in options if option != "--"]


def _print_counts(pid: int) -> None:
    if os.getpid() == pid:
        pool, pipe = state.counted(state.POOL), state.counted(state.PIPE)
        print(f"pinyard: {pool} bytes through shared memory, {pipe} through pipes", file=sys.stderr)


def _prepare(arguments: list[str], names: dict[str, Any]) -> Callable[[], object]:
    """Sets `sys.argv` and `sys.path`, and returns what runs the program."""
    run_module = runpy._run_module_as_main  # type: ignore[attr-defined]
    first, *rest = arguments
    if first[:2] in ("-m", "-c"):
        value = first[2:] or rest.pop(0)
        sys.argv[:] = [first[:2], *rest]
        if first[:2] == "-m":
            return functools.partial(run_module, value)
        _set_first_path("")
        return functools.partial(exec, _code_of_text(value), names)
    sys.argv[:] = arguments
    path = os.path.join(os.getcwd(), first)
    if _is_importable(path):  # a folder or a zip file
        _set_first_path(path, always=True)
        return functools.partial(run_module, "__main__", False)
    _set_first_path(os.path.dirname(os.path.realpath(path)))
    return functools.partial(exec, _code_of(path, names), names)


def _set_first_path(folder: str, always: bool = False) -> None:
    """`python -m` has put the current folder there, unless it was told to put none."""
    if not (sys.flags.isolated or getattr(sys.flags, "safe_path", False)):
        sys.path[0] = folder
    elif always:
        sys.path.insert(0, folder)


def _is_importable(path: str) -> bool:
    for hook in sys.path_hooks:
        try:
            hook(path)
        except ImportError:
            continue
        return True
    return False


def _code_of_text(text: str) -> Any:
    """From Python 3.13 on, tracebacks show its lines. From 3.14 on, it may be indented."""
    if sys.version_info >= (3, 14) and text.lstrip("\n")[:1].isspace():
        import textwrap

        text = textwrap.dedent(text)
    code = compile(text, "<string>", "exec", dont_inherit=True)
    if sys.version_info >= (3, 13):
        import linecache

        linecache._register_code(code, text, "<string>")  # type: ignore[attr-defined]
    return code


def _code_of(path: str, names: dict[str, Any]) -> Any:
    try:
        with open(path, "rb") as file:
            source = file.read()
    except OSError as error:
        problem = f"can't open file {path!r}: [Errno {error.errno}] {error.strerror}"
        print(f"{sys.orig_argv[0]}: {problem}", file=sys.stderr)
        sys.exit(2)
    names.update(__file__=path, __cached__=None)
    if path.endswith(".pyc"):
        names["__loader__"] = importlib.machinery.SourcelessFileLoader("__main__", path)
        return names["__loader__"].get_code("__main__")
    names["__loader__"] = importlib.machinery.SourceFileLoader("__main__", path)
    return compile(source, path, "exec", dont_inherit=True)


def _hide_our_frames() -> None:
    """The interpreter still handles the exception, so that the exit status is its own."""
    programs_hook = sys.excepthook

    def hook(kind: Any, error: BaseException, traceback: Any) -> None:
        sys.excepthook = programs_hook
        while traceback is not None and traceback.tb_frame.f_globals is not globals():
            traceback = traceback.tb_next
        while traceback is not None and traceback.tb_frame.f_globals is globals():
            traceback = traceback.tb_next
        sys.last_traceback = traceback
        programs_hook(kind, error.with_traceback(traceback), traceback)

    sys.excepthook = hook
