reg_weight: 250.0
