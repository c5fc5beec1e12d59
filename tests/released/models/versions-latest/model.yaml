versions: latest
