"""The programs that the peers run. They import nothing from jitney, as Mosec and Triton have their own venvs."""
