placement: {"make/sums": "cpu:0", "make/h*": "cpu:1"}
