precision: FP16
