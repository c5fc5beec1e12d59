sequence: {state: {sum: next}, max_sequences: 2, idle_seconds: 90}
