text: {pooling: first, normalize: true}
