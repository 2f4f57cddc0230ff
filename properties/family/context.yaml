# Click models score labelled rows.
eval_args: {group_by: ~, mode: labeled}
train_neg_sample_args: ~
metrics: [AUC, LogLoss]
valid_metric: AUC
