padding: {values: {x: 0}, side: right, length: longest, max_length: 3, axes: {x: 2}}
