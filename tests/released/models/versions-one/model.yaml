versions: 1
