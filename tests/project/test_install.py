"""A fresh environment with only the declared requirements runs the README's first example.

The environments use this Python, or those named by `OLDEST_PYTHON` and `NEWEST_PYTHON`.
"""

import os
import re
import subprocess
import sys

import pytest

from tests.helpers.processes import ROOT, copy_to, run_python

pytestmark = pytest.mark.stress

PIP = "-m", "pip", "--quiet", "--disable-pip-version-check"


def check_installed(folder, age, *requirements):
    subprocess.run(
        [os.environ.get(f"{age}_PYTHON", sys.executable), "-m", "venv", folder / "env"], check=True
    )
    python = folder / "env" / "bin" / "python"
    subprocess.run([python, *PIP, "install", "--no-compile", *requirements], check=True)
    example = re.search(r"```python\n(.*?)```", (ROOT / "README.md").read_text("utf-8"), re.DOTALL)
    code = f"""
        import doctest, sys, warnings
        from importlib import metadata, resources
        warnings.simplefilter("error")
        import numbapool
        assert numbapool.__file__.startswith(sys.prefix)
        assert resources.files("numbapool").joinpath("py.typed").is_file()
        example = doctest.DocTestParser().get_doctest({example[1]!r}, {{}}, "README", None, 0)
        outcome = doctest.DocTestRunner().run(example)
        assert outcome.attempted and not outcome.failed
        numbapool.show_config()
        print(*sorted(one.name.lower() for one in metadata.distributions()))
    """
    printed = run_python(code, folder / "env", python=python, PYTHONPATH="").stdout
    print(printed)
    installed = set(printed.splitlines()[-1].split()) - {"pip", "setuptools"}
    assert installed == {"llvmlite", "numba", "numbapool", "numpy"}


def test_a_wheel_with_the_oldest_requirements(tmp_path):
    copy_to(tmp_path, "numbapool", "pyproject.toml", "README.md")
    subprocess.run([sys.executable, *PIP, "wheel", "--no-deps", "."], cwd=tmp_path, check=True)
    declared = re.search(
        r"^dependencies = (.*)", (ROOT / "pyproject.toml").read_text(), re.MULTILINE
    )
    oldest = [one.replace(">=", "==") for one in re.findall(r'"(.*?)"', declared[1])]
    check_installed(tmp_path, "OLDEST", *tmp_path.glob("*.whl"), *oldest)


def test_a_git_url_with_the_newest_requirements(tmp_path):
    check_installed(tmp_path, "NEWEST", f"git+{ROOT.resolve().as_uri()}")
