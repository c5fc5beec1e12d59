padding: {values: {x: 0}, side: left, length: 4}
