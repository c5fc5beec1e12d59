image: {size: [3, 2], fit: letterbox, fill: 7, divide_by: 1, mean: 0, std: 1}
