canary: {version: 2, share: 1}
