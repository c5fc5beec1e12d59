"""The commands in a page of the manual."""

import re
import subprocess

from tests.support.outside import ROOT


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", (ROOT / page).read_text(), re.DOTALL | re.MULTILINE)


def curl_lines(page):
    return [
        line for block in blocks(page, "sh") for line in block.replace("\\\n", "").splitlines() if line[:5] == "curl "
    ]


def run_curl(line, port, cwd=ROOT):
    command = line.replace("localhost:8000", f"localhost:{port}")
    return subprocess.run(command, shell=True, cwd=cwd, capture_output=True, check=True, timeout=120).stdout
