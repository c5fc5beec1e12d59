shadow: {version: 2, tolerance: 0.5}
