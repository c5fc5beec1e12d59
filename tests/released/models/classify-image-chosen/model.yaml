{task: classify-image, task_output: peaks, activation: none}
