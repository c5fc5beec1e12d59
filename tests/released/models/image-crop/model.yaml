image: {size: 2, fit: crop, shortest_edge: 3, filter: bilinear, channels: rgb, layout: nchw, divide_by: 1, mean: 0, std: 1}
