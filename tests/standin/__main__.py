"""`python -m tests.standin` builds the stand-in. Given a command, it then runs that on it."""

import os
import sys

from tests.standin.control import library_environment

environment = library_environment(ops=True)
if command := sys.argv[1:]:
    os.execvpe(command[0], command, os.environ | environment)
print("built under build/standin")
