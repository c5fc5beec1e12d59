{precision: int8, precision_tolerance: 0.2}
