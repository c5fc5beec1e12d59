canary: {version: 2, share: 0}
