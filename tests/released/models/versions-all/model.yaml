versions: all
