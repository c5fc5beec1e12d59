versions: [1, 2]
