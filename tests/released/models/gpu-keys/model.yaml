{device: auto, runner: auto, cuda_graphs: true, tf32: true}
