versions: {latest: 2}
