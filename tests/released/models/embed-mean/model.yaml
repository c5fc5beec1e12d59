{task: embed, text: {pooling: mean, normalize: false, max_length: 6, truncate: true}}
