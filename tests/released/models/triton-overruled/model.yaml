batching: {max_rows: 2}
