padding: {values: {x: 9}, length: 4, truncate: true}
