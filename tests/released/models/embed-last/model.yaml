text: {pooling: last}
