"""The stand-in stays out of what is shipped. tests/deploy/test_image.py checks the image."""

import subprocess
import sys
import zipfile

import pytest

import jitney_ops
from tests.support.outside import ROOT, tool


@pytest.mark.standin
def test_the_wheel_holds_only_the_products_packages(tmp_path):
    # Without CMake, which installs two named libraries and takes a minute.
    build = ["pip", "wheel", "--quiet", "--no-deps", "--config-settings=wheel.cmake=false", "--wheel-dir", tmp_path]
    subprocess.run([sys.executable, "-m", *build, ROOT], check=True)
    (wheel,) = tmp_path.glob("*.whl")
    names = [name for name in zipfile.ZipFile(wheel).namelist() if ".dist-info/" not in name]
    assert {name.partition("/")[0] for name in names} == {"jitney", "jitney_runtime", "jitney_ops"}
    assert [name for name in names if "standin" in name or "libcuda" in name] == []


@pytest.mark.skipif(sys.platform != "linux", reason="it reads an ELF file")
def test_the_installed_op_library_is_not_the_one_built_for_the_stand_in():
    needed = subprocess.check_output([tool("readelf"), "--dynamic", jitney_ops.library_path()], text=True)
    assert ("libc.so" in needed, "libcudart" in needed) == (True, False)
