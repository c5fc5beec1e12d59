detection: {across_classes: true, box_format: center, box_units: fractions, background: none}
