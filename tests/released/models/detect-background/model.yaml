detection: {background: first}
