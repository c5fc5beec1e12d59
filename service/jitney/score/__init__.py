"""The work behind `jitney predict`: the rows of a file go to :predict, and their answers into another file."""
