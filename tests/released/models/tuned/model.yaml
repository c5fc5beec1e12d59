device: [cpu:0, CPU:1]
threads: 3
runner: bucketed
cuda_graphs: false
precision: fp32
batching: {max_rows: 4, max_delay_ms: 2}
