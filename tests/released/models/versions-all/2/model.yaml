outputs: [z]
