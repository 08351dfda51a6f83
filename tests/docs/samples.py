"""Compiles or runs the samples of the README and docs/, in one language.

    c, cpp   are compiled
    python   are run
    sh       are parsed; after a line `<!-- prints: TEXT -->` they are run, and must print TEXT
    ini      must be accepted as the settings file
    cmake    are configured in a project with a target `app`

A sample whose first line is a comment with a file's name, such as `// stage.cpp`, is saved under
that name for the shell commands of its page. This runs in the project's root.
"""

import argparse
import contextlib
import importlib.util
import os
import re
import shlex
import shutil
import signal
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import NamedTuple

ROOT = Path.cwd()
SKIPPED = 77
BLOCK = re.compile(r"(?ms)^(?:<!-- prints: ([^\n]*) -->\n)?```(\w*)\n(.*?)^```$")
# Keeps a job of Open MPI 4 or 5 on this machine, whatever its user and its number of cores.
MPI_ENVIRONMENT = {
    "OMPI_ALLOW_RUN_AS_ROOT": "1",
    "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM": "1",
    "OMPI_MCA_btl": "self,vader",
    "OMPI_MCA_hwloc_base_binding_policy": "none",
    "OMPI_MCA_oob_tcp_if_include": "lo",
    "OMPI_MCA_plm": "isolated",
    "OMPI_MCA_pml": "ob1",
    "OMPI_MCA_rmaps_base_oversubscribe": "1",
    "PMIX_MCA_ptl_tcp_if_include": "lo",
    "PRTE_MCA_rmaps_default_mapping_policy": ":oversubscribe",
    "HWLOC_PLUGINS_PATH": "/nonexistent",
}


class Sample(NamedTuple):
    page: Path
    line: int
    language: str
    text: str
    prints: str | None


class LacksError(Exception):
    """The machine or the build lacks what a sample needs."""


def samples_of(page):
    text = page.read_text()
    for block in BLOCK.finditer(text):
        yield Sample(page, text.count("\n", 0, block.start(3)) + 1, block[2], block[3], block[1])


def run(command, folder, **environment):
    """Returns what it printed. Whatever it has left running is ended."""
    with tempfile.TemporaryFile("w+") as output:
        process = subprocess.Popen(
            command,
            cwd=folder,
            env={**os.environ, **environment},
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=output,
            start_new_session=True,
        )
        with contextlib.suppress(subprocess.TimeoutExpired):
            process.wait(200)
        with contextlib.suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
        status = process.wait()
        output.seek(0)
        printed = output.read()
    assert status == 0, f"{command[0]} ended with {status}:\n{printed}"
    return printed


def need_python(options, text):
    if not options.python_path:
        raise LacksError("the Python package")
    for module in ("numpy", "torch"):
        if module in text and importlib.util.find_spec(module) is None:
            raise LacksError(module)


def check_compiled(sample, folder, options):
    flags = ["-fsyntax-only", "-Wall", "-Wno-unused", f"-I{ROOT}/include"]
    flags += ["-Werror"] * options.werror
    if "<cuda.h>" in sample.text:
        if not Path(options.cuda, "cuda.h").exists():
            raise LacksError("cuda.h")
        flags += ["-isystem", options.cuda]
    for word, package in [("mpi.h", "ompi-c"), ("uring", "liburing"), ("verbs", "libibverbs")]:
        if word in sample.text:
            if subprocess.run(["pkg-config", "--exists", package]).returncode != 0:
                raise LacksError(package)
            flags += run(["pkg-config", "--cflags-only-I", package], folder).split()
    source = folder / f"sample.{sample.language}"
    source.write_text(f'#line {sample.line} "{sample.page}"\n{sample.text}')
    compiler = [options.cc, "-std=c99"] if sample.language == "c" else [options.cxx, "-std=c++20"]
    run([*compiler, *flags, source], folder)


def check_python(sample, folder, options):
    need_python(options, sample.text)
    (folder / "sample.py").write_text(sample.text)
    run([sys.executable, "-B", "sample.py"], folder, PYTHONPATH=options.python_path)


def check_shell(sample, folder, options):
    if sample.prints is None:
        run(["bash", "-n", "-c", sample.text], folder)
        return
    path = f"{folder}:{options.programs}:{os.environ['PATH']}"
    for program in re.findall(r"(?m)^(mpicc|kvstore-server|pinyard) ", sample.text):
        if shutil.which(program, path=path) is None:
            raise LacksError(program)
    if "python " in sample.text:
        need_python(options, "numpy")
    for other in samples_of(sample.page):
        if named := re.match(r"(?://|#) (\w+\.\w+)\n", other.text):
            (folder / named[1]).write_text(other.text)
    # These two stand for an installation.
    (folder / "python").write_text(f'#!/bin/sh\nexec {shlex.quote(sys.executable)} -B "$@"\n')
    (folder / "python").chmod(0o755)
    (folder / "pinyard.pc").write_text(
        "Name: pinyard\nDescription: The build\nVersion: 0\n"
        f"Cflags: -I{ROOT}/include\nLibs: -L{options.libraries} -lpinyard\n"
    )
    printed = run(
        ["bash", "-e", "-c", sample.text],
        folder,
        PATH=path,
        PKG_CONFIG_PATH=str(folder),
        LD_LIBRARY_PATH=options.libraries,
        PYTHONPATH=options.python_path,
        TMPDIR=str(folder),
        **MPI_ENVIRONMENT,
    )
    assert sample.prints in printed, f"it did not print {sample.prints!r}:\n{printed}"


def check_settings(sample, folder, options):
    command = Path(options.programs, "pinyard")
    if not command.exists():
        raise LacksError("the pinyard command")
    (folder / "sample.conf").write_text(sample.text)
    assert "sample.conf" in run([command, "info"], folder, PINYARD_CONFIG="sample.conf")


def check_cmake(sample, folder, options):
    (folder / "app.cpp").write_text("int main() {}\n")
    (folder / "CMakeLists.txt").write_text(
        "cmake_minimum_required(VERSION 3.25)\nproject(app CXX)\nadd_executable(app app.cpp)\n"
        + sample.text
    )
    source = [f"-DPINYARD_URL={ROOT}", f"-DFETCHCONTENT_SOURCE_DIR_PINYARD={ROOT}"]
    run([options.cmake, "-G", options.generator, "-B", "build", *source], folder)


CHECKS = {
    "c": check_compiled,
    "cpp": check_compiled,
    "python": check_python,
    "sh": check_shell,
    "ini": check_settings,
    "cmake": check_cmake,
}


def main():
    parser = argparse.ArgumentParser()
    parser.add_argument("language", choices=CHECKS)
    parser.add_argument("--werror", type=int, default=0)
    for name in ("cc", "cxx", "cmake", "generator", "cuda", "programs", "libraries", "python-path"):
        parser.add_argument(f"--{name}", default="")
    options = parser.parse_args()

    passed = failed = skipped = 0
    for page in [Path("README.md"), *sorted(Path("docs").glob("*.md"))]:
        for sample in samples_of(page):
            try:
                assert sample.language in (*CHECKS, "text"), "nothing checks its language"
                if sample.language == options.language:
                    with tempfile.TemporaryDirectory() as folder:
                        CHECKS[sample.language](sample, Path(folder), options)
                    passed += 1
            except LacksError as lack:
                print(f"{page}:{sample.line}: skipped, for lack of {lack}")
                skipped += 1
            except AssertionError as failure:
                print(f"{page}:{sample.line}: {failure}")
                failed += 1
    print(f"{passed} samples passed, {failed} failed, {skipped} were skipped")
    if failed or not (passed or skipped):
        return 1
    return 0 if passed else SKIPPED


sys.exit(main())
