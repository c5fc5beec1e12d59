image: {size: [1, 2], fit: stretch, filter: bicubic, channels: bgr, divide_by: 100, mean: [0.1, 0.2, 0.3], std: [1, 2, 4]}
