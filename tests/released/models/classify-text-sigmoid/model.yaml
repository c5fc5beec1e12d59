{task: classify-text, activation: sigmoid}
