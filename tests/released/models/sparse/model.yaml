sparse: [x]
