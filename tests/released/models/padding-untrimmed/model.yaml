padding: {values: {x: 5}, length: 2, axes: {y: null}}
