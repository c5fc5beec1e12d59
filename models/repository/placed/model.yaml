# With two GPUs, write cuda:0 and cuda:1. The output layer is not named, so it follows its first input, fc4.
placement:
  "fc1/*": cpu
  "fc[24]/*": cpu:0
  "fc[35]/*": cpu:1
