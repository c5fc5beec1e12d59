image: {size: 2, fit: center, layout: nhwc, divide_by: 1, mean: 0, std: 1}
