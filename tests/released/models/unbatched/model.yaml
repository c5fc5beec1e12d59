{device: cpu, runner: plain, batching: {enabled: false}}
